// Each thread is a butterfly.
#include "kernels/fourier.h"

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

Launch generate_pass(GpuBuilder& builder, const FourierPass& p) {
  constexpr int threads = 128;
  const std::vector<Axis> axes = {
      {"row", p.rows}, {"block", p.butterflies() / p.done}, {"position", p.done}};
  const Size count = element_count(extents_of(axes));
  return builder.finish(
      ceil_divide(count, threads), threads, p.operations(),
      [&](const Register& task, const Register& thread) {
        const Variables at =
            Point{}.at(axes, minimum(task * threads + thread, builder.size(count - 1))).variables;
        const auto element = [&](int buffer, int64_t block_length, int64_t further) {
          const Register position = at.at("row") * builder.index(p.length) +
                                    at.at("block") * builder.index(block_length) +
                                    at.at("position");
          return builder.offset(builder.buffer(buffer, p.part),
                                (position + builder.index(further)) * 2);
        };
        Registers parts;
        for (int i = 0; i < p.radix; ++i) {
          const Register both = builder.load(element(p.from, p.done, i * p.butterflies()), 2);
          parts.insert(parts.end(), {extract(both, 0), extract(both, 1)});
        }
        parts = p.butterfly(parts, at.at("position"));
        for (int i = 0; i < p.radix; ++i)
          builder.store(element(p.to, p.done * p.radix, i * p.done),
                        assemble({parts[2 * i], parts[(2 * i) + 1]}));
      });
}

}  // namespace

Routine gpu_fft(const Request& request) {
  Routine routine;
  for (const FourierPass& pass : plan_fourier(request, 16, routine)) {
    const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
    routine.launches.push_back(generate_pass(*builder, pass));
  }
  return routine;
}

}  // namespace turnout::kernels
