// Each thread is a butterfly. A row that fits stays in shared memory from pass to pass.
#include "kernels/fourier.h"

#include <algorithm>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int least_threads = 128;
constexpr int widest_radix = 16;

/// The butterfly with this number among those of consecutive rows. Places count from their start.
class Butterfly {
 public:
  Butterfly(const FourierPass& pass, const Size& rows, const Register& number) : p_(pass) {
    const std::vector<Axis> axes = {
        {"row", rows}, {"block", p_.butterflies() / p_.done}, {"position", p_.done}};
    at_ = Point{}.at(axes, number).variables;
  }

  template <typename Read>
  Registers compute(const Read& read) const {
    Registers parts;
    for (int i = 0; i < p_.radix; ++i) {
      const Register both = read(place(p_.done, i * p_.butterflies()));
      parts.insert(parts.end(), {extract(both, 0), extract(both, 1)});
    }
    return p_.butterfly(parts, at_.at("position"));
  }

  template <typename Write>
  void store(const Registers& parts, const Write& write) const {
    for (int i = 0; i < p_.radix; ++i)
      write(place(p_.done * p_.radix, i * p_.done), assemble({parts[2 * i], parts[(2 * i) + 1]}));
  }

 private:
  Register place(int64_t block_length, int64_t further) const {
    Builder& builder = *at_.at("row").builder;
    return at_.at("row") * builder.index(p_.length) +
           at_.at("block") * builder.index(block_length) + at_.at("position") +
           builder.index(further);
  }

  const FourierPass& p_;
  Variables at_;
};

Pointer element(GpuBuilder& builder, int buffer, DType part, const Register& place) {
  return builder.offset(builder.buffer(buffer, part), place * 2);
}

Launch generate_pass(GpuBuilder& builder, const FourierPass& p) {
  const Size count = p.rows * p.butterflies();
  return builder.finish(ceil_divide(count, least_threads), least_threads, p.operations(),
                        [&](const Register& task, const Register& thread) {
                          const Butterfly butterfly(
                              p, p.rows,
                              minimum(task * least_threads + thread, builder.size(count - 1)));
                          const Registers parts = butterfly.compute([&](const Register& place) {
                            return builder.load(element(builder, p.from, p.part, place), 2);
                          });
                          butterfly.store(parts, [&](const Register& place, const Register& value) {
                            builder.store(element(builder, p.to, p.part, place), value);
                          });
                        });
}

/// All passes in one launch, in which a group takes whole rows.
class SharedTransform {
 public:
  SharedTransform(const std::vector<FourierPass>& passes, const Target& target)
      : passes_(passes), first_(passes.front()) {
    const int64_t team = first_.length / std::ranges::max(passes, {}, &FourierPass::radix).radix;
    const int64_t room = most_shared_bytes(target) / (2 * byte_width(first_.part));
    rows_ = std::min(std::max<int64_t>(least_threads / team, 1),
                     room * widest_radix / (widest_radix + 1) / first_.length);
    threads_ = static_cast<int>(
        std::min<int64_t>(round_up(rows_ * team, 32).value(), most_threads(target)));
  }

  bool fits() const { return rows_ > 0; }

  Launch generate(GpuBuilder& builder) const {
    const int64_t elements = rows_ * first_.length;
    const SharedArray tile =
        builder.allocate_shared({first_.part, 2}, elements + (elements / widest_radix));
    return builder.finish(ceil_divide(first_.rows, rows_), threads_,
                          first_.operations() * std::ssize(passes_),
                          [&](const Register& task, const Register& thread) {
                            for (const FourierPass& pass : passes_)
                              run(builder, pass, tile, task * rows_, thread);
                          });
  }

 private:
  void run(GpuBuilder& builder, const FourierPass& p, const SharedArray& tile, const Register& row,
           const Register& thread) const {
    const bool is_first = &p == &first_;
    const bool is_last = &p == &passes_.back();
    const auto in_buffer = [&](int buffer, const Register& place) {
      return element(builder, buffer, p.part, row * p.length + place);
    };
    // Neighbouring threads write a radix apart, which would be in one bank.
    const auto padded = [](const Register& place) {
      return place + divide_natural(place, like(place, widest_radix));
    };
    const Register end =
        minimum(builder.size(p.rows) - row, builder.index(rows_)) * p.butterflies();
    std::vector<std::pair<Butterfly, Registers>> held;
    for (int64_t skipped = 0; skipped < rows_ * p.butterflies(); skipped += threads_) {
      const Butterfly butterfly(p, rows_, minimum(thread + skipped, end - 1));
      held.emplace_back(butterfly, butterfly.compute([&](const Register& place) {
        return is_first ? builder.load(in_buffer(p.from, place), 2)
                        : builder.load_shared(tile, padded(place));
      }));
    }
    if (!is_first && !is_last) builder.barrier();
    for (int64_t skipped = 0; const auto& [butterfly, parts] : held) {
      builder.if_then(thread + std::exchange(skipped, skipped + threads_) < end, [&] {
        butterfly.store(parts, [&](const Register& place, const Register& value) {
          if (is_last) return builder.store(in_buffer(p.to, place), value);
          builder.store_shared(tile, padded(place), value);
        });
      });
    }
    if (!is_last) builder.barrier();
  }

  const std::vector<FourierPass>& passes_;
  const FourierPass& first_;
  int64_t rows_;  // of a group
  int threads_;
};

}  // namespace

Routine gpu_fft(const Request& request) {
  Routine routine;
  const std::vector<FourierPass> passes = plan_fourier(request, widest_radix, routine);
  if (passes.size() > 1) {
    if (const SharedTransform whole(passes, request.target); whole.fits()) {
      routine.scratch_bytes = 0;
      routine.launches.push_back(whole.generate(*make_gpu_builder(request, routine)));
      return routine;
    }
  }
  for (const FourierPass& pass : passes) {
    const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
    routine.launches.push_back(generate_pass(*builder, pass));
  }
  return routine;
}

}  // namespace turnout::kernels
