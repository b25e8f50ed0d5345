// Each thread takes a square of 4 by 4 elements, reads it along one axis and writes it along the
// other. Neighbouring threads cover a patch, so that both use the whole of each cache line.

#include <algorithm>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int side = GpuBuilder::vector_lanes;
constexpr int patch_width = 8;  // in squares, along the axis that is written
constexpr int patch_height = 16;

bool is_long(const Axis& axis) { return typical_value(axis.extent) >= 32; }

/// Whether `term` is a load that runs along `read`, and jumps along `written`.
bool is_turned(const Formula& formula, const Term& term, const Axis& written, const Axis& read) {
  return term.kind == Term::Kind::load && term.guards.empty() && !is_quantized(term.dtype) &&
         formula.varies(term.size, written.variable) &&
         !formula.is_contiguous(term.size, written.variable) &&
         formula.is_contiguous(term.size, read.variable);
}

class Transposer {
 public:
  Transposer(const Request& request, const Formula& formula, Axis written, Axis read,
             Routine& routine)
      : formula_(formula),
        written_(std::move(written)),
        read_(std::move(read)),
        builder_(make_gpu_builder(request, routine)) {
    Formula rest = formula;
    in_vectors_ = written_.extent.divisible_by(side) && read_.extent.divisible_by(side);
    for (int i = 0; i < std::ssize(formula.terms); ++i) {
      if (!is_turned(formula, formula.terms[i], written_, read_)) continue;
      turned_.push_back(i);
      in_vectors_ &= formula.terms[i].size.substitute(read_.variable, 0).divisible_by(side);
      rest.terms[i].size = 0;
    }
    in_vectors_ &= rest.is_regular(written_.variable, side);
  }

  Launch generate() {
    std::vector<Axis> axes = formula_.axes;
    std::erase_if(axes, [&](const Axis& axis) {
      return axis.variable == written_.variable || axis.variable == read_.variable;
    });
    axes.push_back({read_.variable, ceil_divide(read_.extent, side * patch_height)});
    axes.push_back({written_.variable, ceil_divide(written_.extent, side * patch_width)});
    return builder_->finish(element_count(extents_of(axes)), patch_width * patch_height,
                            formula_.operations, [&](const Register& task, const Register& thread) {
                              write_square(Point{}.at(axes, task), thread);
                            });
  }

 private:
  void write_square(const Point& patch, const Register& thread) {
    const Variables own =
        Point{}.at({{"down", patch_height}, {"across", patch_width}}, thread).variables;
    const Register top =
        (patch.variables.at(read_.variable) * patch_height + own.at("down")) * side;
    const Register left = patch.variables.at(written_.variable) * (patch_width * side);
    const auto at = [&](const Register& row, const Register& column) {
      return patch.with(read_.variable, row).with(written_.variable, column);
    };
    const auto if_inside = [&](const Register& row, const Register& column, const auto& action) {
      builder_->if_then(
          (row < builder_->size(read_.extent)) & (column < builder_->size(written_.extent)),
          action);
    };
    if (in_vectors_) {
      const Register column = left + own.at("across") * side;
      if_inside(top, column, [&] { write_vectors(at(top, column)); });
      return;
    }
    // Without vectors, a thread's columns lie apart, and its neighbours' between them.
    const auto write = [&](int first, int count) {
      std::vector<Evaluator> points;
      for (int i = first; i < first + count; ++i) {
        points.emplace_back(
            *builder_, formula_,
            at(top + (i % side), left + own.at("across") + (i / side * patch_width)));
      }
      emit_stores(points, formula_.stores);
      return Registers{};
    };
    const Register right = left + own.at("across") + ((side - 1) * patch_width);
    builder_->if_else(
        (top + (side - 1) < builder_->size(read_.extent)) &
            (right < builder_->size(written_.extent)),
        [&] { return write(0, side * side); },
        [&] {
          builder_->for_each(
              builder_->index(0), builder_->index(side * side), 1, [&](const Register& i) {
                const Register row = top + (i & like(i, side - 1));
                const Register column = left + own.at("across") + (i >> 2) * patch_width;
                if_inside(row, column, [&] {
                  Evaluator point(*builder_, formula_, at(row, column));
                  emit_stores({&point, 1}, formula_.stores);
                });
              });
          return Registers{};
        });
  }

  void write_vectors(const Point& corner) {
    const auto line = [&](const Axis& along, const Axis& across, int i) {
      return Point{corner.with(across.variable, corner.variables.at(across.variable) + i).variables,
                   along.variable, side};
    };
    std::map<int, Registers> columns;
    for (int i = 0; i < side; ++i) {
      Evaluator column(*builder_, formula_, line(read_, written_, i));
      for (const int term : turned_) columns[term].push_back(column.value(term));
    }
    std::vector<Evaluator> rows;
    for (int i = 0; i < side; ++i) {
      Evaluator::Known known;
      for (const auto& [term, vectors] : columns) {
        Registers elements;
        for (const Register& vector : vectors) elements.push_back(extract(vector, i));
        known[term] = assemble(elements);
      }
      rows.emplace_back(*builder_, formula_, line(written_, read_, i), known);
    }
    emit_stores(rows, formula_.stores);
  }

  const Formula& formula_;
  Axis written_, read_;
  std::unique_ptr<GpuBuilder> builder_;
  std::vector<int> turned_;
  bool in_vectors_;
};

}  // namespace

bool add_transposing_map(const Request& request, const Formula& formula, Routine& routine) {
  constexpr int64_t most_terms = 64;  // since it has 16 copies of them
  if (formula.stores.empty() || !formula.positions.empty() ||
      std::ssize(formula.terms) > most_terms)
    return false;
  const auto written = std::ranges::find_if(formula.axes, [&](const Axis& axis) {
    return formula.is_contiguous(formula.stores[0].address, axis.variable);
  });
  if (written == formula.axes.end() || !is_long(*written)) return false;
  const auto read = std::ranges::find_if(formula.axes, [&](const Axis& axis) {
    return is_long(axis) && std::ranges::any_of(formula.terms, [&](const Term& term) {
             return is_turned(formula, term, *written, axis);
           });
  });
  if (read == formula.axes.end()) return false;
  routine.launches.push_back(Transposer(request, formula, *written, *read, routine).generate());
  routine.checks = formula.checks;
  return true;
}

}  // namespace turnout::kernels
