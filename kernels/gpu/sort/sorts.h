#pragma once

#include "kernels/sort.h"

namespace turnout::kernels {

/// Each adds the launches that sort the rows.
void add_merge_sort(const Request& request, const Sorting& s, int tile, Routine& routine);
void add_radix_sort(const Request& request, const Sorting& s, int threads, Routine& routine);

int64_t radix_shared_bytes(DType dtype, int threads);

}  // namespace turnout::kernels
