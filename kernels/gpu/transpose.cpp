// Each thread takes a square of 4 by 4 elements, reads it along one axis and writes it along the
// other. Neighbouring threads cover a patch, so that both use the whole of each cache line.

#include <algorithm>
#include <array>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int side = GpuBuilder::vector_lanes;
constexpr int patch = 16;  // squares along each side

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
    axes.push_back({read_.variable, ceil_divide(read_.extent, side * patch)});
    axes.push_back({written_.variable, ceil_divide(written_.extent, side * patch)});
    return builder_->finish(element_count(extents_of(axes)), patch * patch, formula_.operations,
                            [&](const Register& task, const Register& thread) {
                              write_patch(Point{}.at(axes, task), thread);
                            });
  }

 private:
  /// For each row, the terms that are read along the columns.
  using Square = std::array<Evaluator::Known, side>;

  void write_patch(const Point& task, const Register& thread) {
    const Variables own = Point{}.at({{"down", patch}, {"across", patch}}, thread).variables;
    const Register top = (task.variables.at(read_.variable) * patch + own.at("down")) * side;
    const Register left = task.variables.at(written_.variable) * (patch * side);
    const auto at = [&](const Register& row, const Register& column) {
      return task.with(read_.variable, row).with(written_.variable, column);
    };
    const auto if_inside = [&](const Register& row, const Register& column, const auto& action) {
      builder_->if_then(
          (row < builder_->size(read_.extent)) & (column < builder_->size(written_.extent)),
          action);
    };
    if (in_vectors_) {
      const Register column = left + own.at("across") * side;
      if (!exchanges()) {
        if_inside(top, column,
                  [&] { write_square(at(top, column), read_square(at(top, column))); });
        return;
      }
      // It reads the square of its mirror image in the patch, and so neighbours read whole lines.
      const Register patch_top = task.variables.at(read_.variable) * (patch * side);
      const auto inside = [&](const Register& place, const Axis& axis) {
        return minimum(place, builder_->size(axis.extent - side));
      };
      Square square = read_square(at(inside(patch_top + own.at("across") * side, read_),
                                     inside(left + own.at("down") * side, written_)));
      exchange(square, own.at("down"), own.at("across"));
      if_inside(top, column, [&] { write_square(at(top, column), square); });
      return;
    }
    // Without vectors, a thread's columns lie apart, and its neighbours' between them.
    const auto write = [&](int first, int count) {
      std::vector<Evaluator> points;
      for (int i = first; i < first + count; ++i) {
        const int apart = i / side * patch;
        points.emplace_back(*builder_, formula_,
                            at(top + (i % side), left + own.at("across") + apart));
      }
      emit_stores(points, formula_.stores);
      return Registers{};
    };
    const Register right = left + own.at("across") + ((side - 1) * patch);
    builder_->if_else((top + (side - 1) < builder_->size(read_.extent)) &
                          (right < builder_->size(written_.extent)),
                      [&] { return write(0, side * side); },
                      [&] {
                        builder_->for_each(
                            builder_->index(0), builder_->index(side * side), 1,
                            [&](const Register& i) {
                              const Register row = top + (i & like(i, side - 1));
                              const Register column = left + own.at("across") + (i >> 2) * patch;
                              if_inside(row, column, [&] {
                                Evaluator point(*builder_, formula_, at(row, column));
                                emit_stores({&point, 1}, formula_.stores);
                              });
                            });
                        return Registers{};
                      });
  }

  static Point line(const Point& corner, const Axis& along, const Axis& across, int i) {
    return {corner.with(across.variable, corner.variables.at(across.variable) + i).variables,
            along.variable, side};
  }

  Square read_square(const Point& corner) {
    std::map<int, Registers> columns;
    for (int i = 0; i < side; ++i) {
      Evaluator column(*builder_, formula_, line(corner, read_, written_, i));
      for (const int term : turned_) columns[term].push_back(column.value(term));
    }
    Square rows;
    for (int i = 0; i < side; ++i) {
      for (const auto& [term, vectors] : columns) {
        Registers elements;
        for (const Register& vector : vectors) elements.push_back(extract(vector, i));
        rows[i][term] = assemble(elements);
      }
    }
    return rows;
  }

  /// Whether 16 KiB of shared memory hold the patch.
  bool exchanges() const {
    return turned_.size() == 1 && byte_width(compute_type(formula_.terms[turned_[0]].dtype)) == 4;
  }

  /// Gives each thread the square of the one whose `down` and `across` are the reverse of its own.
  void exchange(Square& square, const Register& down, const Register& across) {
    const int term = turned_[0];
    const SharedArray array =
        builder_->allocate_shared(square[0].at(term).type, side * patch * patch);
    const auto place = [&](const Register& row, int i) {
      return row * patch + (down ^ across) + (i * patch * patch);  // the xor spreads the banks
    };
    for (int i = 0; i < side; ++i)
      builder_->store_shared(array, place(across, i), square[i].at(term));
    builder_->barrier();
    for (int i = 0; i < side; ++i) square[i][term] = builder_->load_shared(array, place(down, i));
  }

  void write_square(const Point& corner, const Square& square) {
    std::vector<Evaluator> rows;
    for (int i = 0; i < side; ++i)
      rows.emplace_back(*builder_, formula_, line(corner, written_, read_, i), square[i]);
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
  if (most_threads(request.target) < patch * patch || formula.stores.empty() ||
      !formula.positions.empty() || std::ssize(formula.terms) > most_terms)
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
