#include "kernels/evaluator.h"
#include "kernels/fourier.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

/// On the way to a real signal, cuFFT overwrites its input. Its result is also undefined unless the
/// bins that must be real are.
void copy_spectrum(const Request& request, const Size& rows, int64_t length, Routine& routine) {
  constexpr int threads = 256;
  const DType part = find_opaque(request.body)->type().dtype;
  const int64_t bins = (length / 2) + 1;
  const Size count = rows * bins;
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const auto body = [&](const Register& task, const Register& thread) {
    const Register number = minimum(task * threads + thread, builder->size(count - 1));
    const Register bin = Point{}.at({{"row", rows}, {"bin", bins}}, number).variables.at("bin");
    const auto in = [&](int buffer) {
      return builder->offset(builder->buffer(buffer, part), number * 2);
    };
    const Register both = builder->load(in(0), 2);
    const Register is_real = equal(bin, 0) | equal(bin * 2, builder->index(length));
    builder->store(
        in(Argument::scratch),
        assemble({extract(both, 0), select(is_real, builder->real(part, 0), extract(both, 1))}));
  };
  routine.launches.push_back(builder->finish(ceil_divide(count, threads), threads, count, body));
  routine.scratch_bytes = count * 2 * byte_width(part);
}

}  // namespace

Routine cufft(const Request& request) {
  const Node& node = *find_opaque(request.body);
  const auto& [inverse, rank, real_length] = node.as<op::Fourier>();
  const auto& [dtype, shape] = node.type();
  const auto first_axis = shape.end() - rank.value_or(1);
  const Size rows = element_count(Shape(shape.begin(), first_axis));
  Routine routine{.features = {"cufft"}};
  const bool gives_reals = real_length && inverse;
  if (gives_reals) copy_spectrum(request, rows, *real_length, routine);
  routine.launches.push_back(
      {.kind = CommandKind::library,
       .source = "cufft",
       .arguments = {{gives_reals ? Argument::scratch : 0}, {1}},
       .tasks = is_positive(element_count(shape)),
       .work = 64 * element_count(shape),
       .call = share(FourierArguments{
           pair_type(part_type(dtype)), rows, real_length.value_or(shape.back().value()), inverse,
           real_length.has_value(), Shape(first_axis, shape.end() - 1)})});
  return routine;
}

}  // namespace turnout::kernels
