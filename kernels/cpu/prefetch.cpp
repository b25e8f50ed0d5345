#include "kernels/cpu/prefetch.h"

#include <algorithm>

#include "kernels/arithmetic.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

/// The accesses that run along `variable` through a large buffer, at places known in advance.
std::vector<Store> streams_of(const Formula& formula, const std::string& variable) {
  std::vector<Store> streams = formula.stores;
  for (const Term& term : formula.terms) {
    if (term.kind == Term::Kind::load)
      streams.push_back({term.slot, 0, term.size, term.dtype, term.guards});
  }
  std::erase_if(streams, [&](const Store& access) {
    const auto is_looked_up = [&](const auto& position) {
      return access.address.depends_on(position.first);
    };
    return is_quantized(access.dtype) || !access.guards.empty() ||
           !formula.is_contiguous(access.address, variable) ||
           std::ranges::any_of(formula.positions, is_looked_up) ||
           !outgrows_cache(formula.axes, access.address, access.dtype);
  });
  return streams;
}

void prefetch_vector(CpuBuilder& builder, const Store& access, const Point& point,
                     const Size& address) {
  const Pointer first = builder.offset(builder.buffer(access.buffer, storage_type(access.dtype)),
                                       builder.size(address, point.variables));
  for (int64_t lane = 0; lane < point.lanes; lane += cache_line_bytes / byte_width(access.dtype))
    builder.prefetch(builder.offset(first, builder.index(lane)));
}

}  // namespace

bool outgrows_cache(const std::vector<Axis>& axes, const Size& address, DType dtype) {
  constexpr double cache_bytes = 1 << 20;
  double bytes = byte_width(dtype);
  for (const Axis& axis : axes)
    bytes *=
        address.depends_on(axis.variable) ? static_cast<double>(typical_value(axis.extent)) : 1;
  return bytes > cache_bytes;
}

void prefetch_ahead(CpuBuilder& builder, const Formula& formula, const Point& point) {
  constexpr int64_t distance_bytes = 2048;
  if (point.lanes == 1 || point.mask) return;
  for (const Store& access : streams_of(formula, point.lane))
    prefetch_vector(builder, access, point,
                    access.address + distance_bytes / byte_width(access.dtype));
}

void prefetch_beside(CpuBuilder& builder, const Formula& formula, const Point& point) {
  if (point.lanes == 1) return;
  for (const Store& access : streams_of(formula, point.lane)) {
    if (!formula.is_reduced(access.address)) continue;
    Size distance = point.lanes;
    for (const Axis& axis : formula.axes_of(false)) {
      if (axis.variable != point.lane && access.address.depends_on(axis.variable))
        distance = access.address.stride(axis.variable).value_or(distance);
    }
    prefetch_vector(builder, access, point, access.address + distance);
  }
}

Span Span::share(const Register& which, const Register& parts) const {
  const Register each = divide_natural(maximum(count, like(count, 0)) + parts - 1, parts);
  return {variable, first + which * each, minimum(each, count - which * each)};
}

void prefetch_patch(CpuBuilder& builder, int buffer, DType dtype, const Size& address,
                    const Point& point, const Span& outer, const Span& inner) {
  builder.for_each(outer.first, outer.first + outer.count, 1, [&](const Register& row) {
    const Point start =
        point.with(name_of(outer.variable), row).with(name_of(inner.variable), inner.first);
    const Pointer line = builder.offset(builder.buffer(buffer, storage_type(dtype)),
                                        builder.size(address, start.variables));
    builder.for_each(builder.index(0), inner.count, cache_line_bytes / byte_width(dtype),
                     [&](const Register& i) { builder.prefetch(builder.offset(line, i)); });
  });
}

void prefetch_patches(CpuBuilder& builder, const Formula& formula, const Point& point,
                      const Span& outer, const Span& inner) {
  for (const Store& access : streams_of(formula, name_of(inner.variable)))
    prefetch_patch(builder, access.buffer, access.dtype, access.address, point, outer, inner);
}

}  // namespace turnout::kernels
