#include "turnout/model.h"

#include "api/models/function.h"
#include "api/models/variants.h"
#include "base/page_claim.h"
#include "base/suggest.h"
#include "executor/kept_state.h"
#include "lazy/evaluation.h"
#include "lazy/state.h"
#include "turnout/operations.h"

namespace turnout {
namespace {

/// Computes `arguments` together, so that they share kernels. Unless it `waits`, those on a GPU may
/// only be queued.
void compute(const NamedTensors& arguments, bool waits) {
  Tensors all;
  for (const auto& entry : arguments) all.push_back(entry.second);
  waits ? eval(all) : lazy::evaluate(all, lazy::Waiting::on_the_cpu);
}

NamedArrays arrays_of(const NamedTensors& tensors) {
  compute(tensors, true);
  NamedArrays arrays;
  for (const auto& [name, tensor] : tensors) arrays.emplace(name, tensor.array());
  return arrays;
}

bool is_weak_number(const Tensor& x) { return x.state()->number && x.state()->number->is_weak; }

/// With numbers in the types of their inputs.
NamedTensors typed(const std::vector<Port>& ports, NamedTensors arguments) {
  for (const auto& [name, type] : ports) {
    const auto found = arguments.find(name);
    if (found == arguments.end() || !is_weak_number(found->second)) continue;
    // As an operand would: a float does not become an integer.
    with_context(fmt::format("input '{}'", name), [&] {
      found->second =
          astype(found->second, result_type({Tensor(Array(type.dtype, {0})), found->second}));
    });
  }
  return arguments;
}

/// `arguments` themselves, or their copy in `typed_copy`, ready for a run.
const NamedTensors& evaluated(const std::function<std::vector<Port>()>& ports,
                              std::reference_wrapper<const NamedTensors> arguments,
                              NamedTensors& typed_copy, bool waits) {
  const bool has_numbers = std::ranges::any_of(
      arguments.get(), [](const auto& entry) { return is_weak_number(entry.second); });
  if (has_numbers) typed_copy = typed(ports(), arguments);
  compute(has_numbers ? typed_copy : arguments.get(), waits);
  return has_numbers ? typed_copy : arguments.get();
}

/// In the order of `ports`, each where it is.
std::vector<DeviceArray> in_order(const std::vector<Port>& ports, const NamedTensors& values) {
  std::vector<DeviceArray> ordered;
  ordered.reserve(ports.size());
  for (const Port& port : ports) {
    const auto found = values.find(port.name);
    if (found == values.end()) break;
    DeviceArray& value = ordered.emplace_back(lazy::value_of(found->second));
    if (value.array.dtype() != port.type.dtype) value = {converted_for(port, value.download())};
  }
  if (ordered.size() != ports.size() || values.size() != ports.size())
    order_inputs(ports, arrays_of(values));  // for its errors
  return ordered;
}

using Use = std::function<void(const Program&, const std::vector<DeviceArray>&)>;

/// Calls `use` with `program`, or with the one for the shapes of `inputs`. If that `is_a_run`, its
/// time counts towards such a program.
void with_best_program(const Variants& variants, const Program& program,
                       const std::vector<DeviceArray>& inputs, bool is_a_run, const Use& use) {
  HotShapes* const hot_shapes = variants.hot_shapes_of(program);
  if (!hot_shapes && is_a_run) return use(program, inputs);  // the run checks their types
  std::vector<Array> types;
  for (const DeviceArray& input : inputs) types.push_back(input.array);
  const SymbolValues sizes = bind_inputs(program.plan().inputs, types);
  if (!hot_shapes) return use(program, inputs);
  if (const std::shared_ptr<const Program> own = hot_shapes->find(sizes)) {
    own->recorder().times_kernels = program.recorder().times_kernels.load();
    return use(*own, inputs);
  }
  const Stopwatch clock;
  use(program, inputs);
  if (is_a_run) hot_shapes->note_run(sizes, clock.milliseconds() / 1e3);
}

/// The same for a program that takes `values`. A refusal may call for another one.
void with_program(Variants& variants, const NamedTensors& values, bool is_a_run, const Use& use) {
  const auto on_the_host = [&] { return arrays_of(values); };
  variants.use(on_the_host, [&](const Program& program) {
    with_best_program(variants, program, in_order(program.plan().inputs, values), is_a_run, use);
  });
}

/// What is settled when a run is asked for, however much later it begins.
struct Ticket {
  explicit Ticket(const Variants& variants)
      : cancellations(variants.canceller()->count()), draws(variants.next_draws()) {}

  int64_t cancellations;
  Draws draws;
};

/// Without a `device`, the outputs come to the host.
RunOptions options_for(std::string_view device) {
  if (device.empty() || find_backend(device) == Backend::cpu) return {};
  return {.allocator = &lazy::place_of(device), .waits = false, .keeps_outputs = true};
}

Tensor tensor_of(const DeviceArray& output, std::string_view device) {
  return device.empty() ? Tensor(output.array) : lazy::holding(output, &lazy::place_of(device));
}

/// By output of `plan`, whether the caller gets it. With no `names`, that is all there are to give.
std::vector<bool> choose_outputs(const Plan& plan, const std::vector<std::string>& names,
                                 bool keeps_state) {
  std::vector<bool> chosen(plan.outputs.size());
  std::vector<std::string> known;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (keeps_state && is_state_output(plan, i)) continue;
    chosen[i] =
        names.empty() || std::ranges::count(names, known.emplace_back(plan.outputs[i].name)) != 0;
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) != 0) continue;
    fail(ErrorCode::invalid_argument, "the {} has no output '{}'; its outputs are ['{}']{}",
         keeps_state ? "session" : "model", name, fmt::join(known, "', '"),
         did_you_mean(name, known));
  }
  return chosen;
}

NamedTensors named_outputs(const Plan& plan, const std::vector<DeviceArray>& results,
                           const std::vector<bool>& chosen, std::string_view device) {
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (chosen[i]) named.emplace(plan.outputs[i].name, tensor_of(results[i], device));
  }
  return named;
}

NamedTensors run_on(Variants& variants, const NamedTensors& values, const Ticket& ticket,
                    std::string_view device = {}, const std::vector<std::string>& outputs = {}) {
  const Busy busy;
  const Canceller::Watch watch(*variants.canceller(), ticket.cancellations);
  stop_if_cancelled();
  RunOptions options = options_for(device);
  options.draws = ticket.draws;
  NamedTensors named;
  with_program(
      variants, values, true, [&](const Program& program, const std::vector<DeviceArray>& inputs) {
        const std::vector<bool> chosen = choose_outputs(program.plan(), outputs, false);
        named = named_outputs(program.plan(), program.run(inputs, options), chosen, device);
      });
  return named;
}

std::shared_ptr<const Program> compiled(const Variants& variants) {
  std::shared_ptr<const Program> program = variants.current();
  if (!program)
    fail(ErrorCode::needs_inputs,
         "the model is compiled by its first run, or by loading it with examples");
  return program;
}

/// The current program, and those for its hot shapes.
std::vector<std::shared_ptr<const Program>> all_compiled(const Variants& variants) {
  const std::shared_ptr<const Program> general = compiled(variants);
  const HotShapes* const hot_shapes = variants.hot_shapes_of(*general);
  std::vector all =
      hot_shapes ? hot_shapes->programs() : std::vector<std::shared_ptr<const Program>>{};
  all.insert(all.begin(), general);
  return all;
}

}  // namespace

Session::Session(std::shared_ptr<const Program> program, const NamedTensors& state,
                 std::shared_ptr<const Canceller> canceller)
    : program_(std::move(program)),
      canceller_(std::move(canceller)),
      state_(std::make_unique<KeptState>(*program_)) {
  NamedArrays given = arrays_of(state);
  const std::vector<Port>& inputs = program_->plan().inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_state_input(program_->plan(), i)) {
      ports_.push_back(inputs[i]);
    } else if (const auto first = given.extract(inputs[i].name)) {
      state_->set(i, first.mapped());
    }
  }
  if (!given.empty())
    fail(ErrorCode::invalid_argument, "'{}' is not a part of the model's state",
         given.begin()->first);
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

NamedTensors Session::run(const NamedTensors& arguments, std::string_view device,
                          const std::vector<std::string>& outputs) {
  const Busy busy;
  const Canceller::Watch watch(*canceller_);
  NamedTensors copy;
  std::vector<DeviceArray> given =
      in_order(ports_, evaluated([&] { return ports_; }, arguments, copy, device.empty()));
  const Plan& plan = program_->plan();
  std::vector<DeviceArray> inputs(plan.inputs.size());
  for (std::size_t i = 0, next = 0; next < ports_.size(); ++i) {
    if (plan.inputs[i].name == ports_[next].name) inputs[i] = std::move(given[next++]);
  }
  const std::vector<bool> chosen =
      choose_outputs(plan, outputs, true);  // before the state moves on
  return named_outputs(plan, state_->run(std::move(inputs), options_for(device)), chosen, device);
}

NamedTensors Session::state() const {
  NamedTensors named;
  const Plan& plan = program_->plan();
  for (const Plan::Donation& pair : plan.donations)
    named.emplace(plan.inputs[pair.input].name, state_->get(pair.input));
  return named;
}

Session Model::session(const NamedTensors& state) const {
  return {compiled(*variants_), state, variants_->canceller()};
}

void Model::cancel() const { variants_->canceller()->cancel(); }

std::vector<Port> Model::inputs() const { return variants_->interface().inputs; }
std::vector<Port> Model::outputs() const { return variants_->interface().outputs; }
std::string Model::device() const { return compiled(*variants_)->main_route().name; }
const Metadata& Model::metadata() const { return variants_->metadata(); }

NamedTensors Model::run(const NamedTensors& arguments, std::string_view device,
                        const std::vector<std::string>& outputs) const {
  const Ticket ticket(*variants_);
  NamedTensors copy;
  const NamedTensors& values = evaluated([&] { return inputs(); }, arguments, copy, device.empty());
  return run_on(*variants_, values, ticket, device, outputs);
}

std::vector<DeviceArray> Model::run_in_order(const std::vector<DeviceArray>& arrays,
                                             const std::vector<std::optional<DeviceArray>>& outputs,
                                             std::string_view device) const {
  const Busy busy;
  const Canceller::Watch watch(*variants_->canceller());
  RunOptions options = options_for(device);
  options.draws = variants_->next_draws();
  options.outputs = outputs;
  std::vector<DeviceArray> results;
  with_best_program(*variants_, *compiled(*variants_), arrays, true,
                    [&](const Program& program, const std::vector<DeviceArray>& inputs) {
                      results = program.run(inputs, options);
                    });
  return results;
}

NamedTensors Model::weights() const { return variants_->function()->weights(); }

NamedTensors Model::operator()(const NamedTensors& inputs, const NamedTensors& weights) const {
  return variants_->function()->call(inputs, weights);
}

std::future<NamedTensors> Model::submit(const NamedTensors& arguments) const {
  struct Promised : Request {
    void end(NamedTensors outputs, std::exception_ptr error) override {
      error ? promise.set_exception(std::move(error)) : promise.set_value(std::move(outputs));
    }
    std::promise<NamedTensors> promise;
  };
  auto request = std::make_shared<Promised>();
  std::future<NamedTensors> outputs = request->promise.get_future();
  submit(arguments, std::move(request));
  return outputs;
}

void Model::submit(const NamedTensors& arguments, std::shared_ptr<Request> request) const {
  const Ticket ticket(*variants_);
  NamedTensors copy;
  NamedTensors values = evaluated([&] { return inputs(); }, arguments, copy, true);
  // The caller may donate its tensors meanwhile, and only its thread may gather sharded ones.
  for (auto& [name, x] : values) x = lazy::holding(lazy::value_of(x), x.state()->pin);
  // Refuses wrong inputs at once.
  with_program(*variants_, values, false, [](const Program&, const std::vector<DeviceArray>&) {});
  variants_->submit([variants = variants_.get(), values = std::move(values), ticket,
                     request = std::move(request)]() mutable {
    NamedTensors outputs;
    std::exception_ptr error;
    try {
      if (!request->begin()) fail(ErrorCode::cancelled, "the request was withdrawn");
      outputs = run_on(*variants, std::exchange(values, {}), ticket);
    } catch (...) {
      error = std::current_exception();
    }
    std::exchange(request, {})->end(std::move(outputs), std::move(error));
  });
}

void Model::warm_up(const NamedTensors& arguments) const {
  const Busy busy;
  const Canceller::Watch watch(*variants_->canceller());
  NamedTensors copy;
  const NamedTensors& values = evaluated([&] { return inputs(); }, arguments, copy, true);
  with_program(*variants_, values, false,
               [](const Program& program, const std::vector<DeviceArray>& inputs) {
                 program.warm_up(inputs);
               });
}

Telemetry Model::telemetry() const {
  Telemetry sum;
  for (const auto& program : all_compiled(*variants_)) {
    Telemetry more = program->recorder().read();
    // The programs hold their memory at the same time.
    for (auto& [device, bytes] : more.peak_bytes) bytes += sum.peak_bytes[device];
    add_to(sum, more);
  }
  return sum;
}

void Model::reset_telemetry() const {
  for (const auto& program : all_compiled(*variants_)) program->recorder().reset();
}

void Model::time_kernels(bool on) const { compiled(*variants_)->recorder().times_kernels = on; }

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  check_threads(options);
  const Busy busy;
  return Model(std::make_shared<Variants>(path, options));
}

Model load(std::span<const std::byte> content, const LoadOptions& options) {
  check_threads(options);
  if (options.mmap) fail(ErrorCode::invalid_argument, "load: mmap needs a file, not bytes");
  const Busy busy;
  const Bytes copy = PageClaim::allocate(content.size());
  std::ranges::copy(content, copy.data());
  return Model(std::make_shared<Variants>(copy, options));
}

}  // namespace turnout
