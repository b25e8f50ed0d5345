// With narrow heads and few keys, a tile would be mostly padding. One thread then takes a whole
// query, and goes through its keys with a running softmax.

#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/runs.h"

namespace turnout::kernels {
namespace {

constexpr int group_size = 128;

Registers read(GpuBuilder& builder, const AttentionForm& form,
               const AttentionForm::Vectors& vectors, const Point& point) {
  const int run = vectors.width % 8 == 0 ? 8 : 4;
  Registers all;
  for (int first = 0; first < vectors.width; first += run) {
    std::ranges::copy(
        Run{vectors.element, form.feature, vectors.width, run, first + run > vectors.width}.load(
            builder, form.at_feature(point, builder.index(first))),
        std::back_inserter(all));
  }
  all.resize(vectors.width);
  return all;
}

void attend(GpuBuilder& builder, const AttentionForm& form, const Point& point) {
  const AttentionForm::Row row = form.describe(builder, point);
  const Registers query = read(builder, form, form.products[0].of_row, point);
  // The largest logit, the total, and the sums.
  Registers state(2 + form.mixed.width, builder.real(DType::f32, 0));
  state[0] = like(state[0], -INFINITY);
  const auto add_key = [&](const Register& column, Registers next) {
    const Point at = form.at_column(point, column);
    const Registers key = read(builder, form, form.products[0].of_column, at);
    const Registers value = read(builder, form, form.mixed, at);
    Register product = like(next[0], 0);
    for (std::size_t i = 0; i < key.size(); ++i) product = fma(query[i], key[i], product);
    const Register logit = form.score(row, at, {product}, std::nullopt);
    const Register top = running::larger(next[0], logit);
    const Register fade = running::power(std::exchange(next[0], top), top);
    const Register weight = running::power(logit, top);
    next[1] = fma(next[1], fade, weight);
    for (std::size_t i = 0; i < value.size(); ++i)
      next[2 + i] = running::add_weighted(running::faded(next[2 + i], fade), weight, value[i]);
    return next;
  };
  state = builder.loop(row.visible.begin, row.visible.end, 1, state, add_key);
  const Register factor = form.normalizer(state[1]);
  for (int i = 0; i < form.mixed.width; ++i)
    form.store(form.at_feature(point, builder.index(i)), state[2 + i] * factor);
}

}  // namespace

void attend_by_threads(const Request& request, const AttentionForm& form, Routine& routine) {
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const std::vector<Axis> axes = {{"batch", form.batches}, {"row", form.rows}};
  const Size queries = form.batches * form.rows;
  routine.launches.push_back(builder->finish(
      ceil_divide(queries, group_size), group_size, attention_operations(form.sizes),
      [&](const Register& task, const Register& thread) {
        const Register number = task * group_size + thread;
        builder->if_then(number < builder->size(queries), [&] {
          const Variables at = Point{}.at(axes, number).variables;
          attend(*builder, form, form.at_row(at.at("batch"), at.at("row")));
        });
      }));
  limit_loop_passes(request.target, form.columns, routine);
}

}  // namespace turnout::kernels
