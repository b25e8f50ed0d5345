// What turnout/_futures.py builds on. A worker never takes the GIL: it lists the request as ended,
// and a Python thread that waits for the list completes the future.
#include <deque>
#include <mutex>

#include "base/mutex.h"
#include "python/bindings/bindings.h"
#include "python/bindings/models.h"

namespace turnout::python {
namespace {

struct Ended {
  Mutex mutex;
  ConditionVariable changed;
  std::deque<int64_t> numbers;
};

/// Never destroyed, since threads may wait for it at the exit.
Ended& ended() {
  static auto* const only = new Ended;
  return *only;
}

class PythonRequest : public Request {
 public:
  PythonRequest(Model model, int64_t number) : model_(std::move(model)), number_(number) {}

  bool begin() override { return leave_queue(Stage::running); }
  bool withdraw() { return leave_queue(Stage::withdrawn) || stage_ == Stage::withdrawn; }
  bool has_begun() const { return stage_ == Stage::running; }

  void end(NamedTensors outputs, std::exception_ptr error) override {
    std::vector<Port> ports = model_ ? model_->outputs() : std::vector<Port>();
    const std::scoped_lock lock(ended().mutex);
    ports_ = std::move(ports);
    outputs_ = std::move(outputs);
    error_ = std::move(error);
    has_ended_ = true;
    ended().numbers.push_back(number_);
    ended().changed.notify_all();
  }

  /// Whether it has ended, or was withdrawn, within `seconds`.
  bool wait(std::optional<double> seconds) const {
    using Seconds = std::chrono::duration<double>;
    const auto start = std::chrono::steady_clock::now();
    for (;; stop_if_cancelled()) {
      std::unique_lock lock(ended().mutex);
      if (has_ended_ || stage_ == Stage::withdrawn) return true;
      const Seconds left =
          Seconds(seconds.value_or(INFINITY)) - (std::chrono::steady_clock::now() - start);
      if (!(left.count() > 0)) return false;
      ended().changed.wait_for(
          lock, std::chrono::ceil<std::chrono::nanoseconds>(std::min(left, Seconds(0.02))));
    }
  }

  nb::dict outputs() const {
    if (error_) std::rethrow_exception(error_);
    return in_order(ports_, outputs_);
  }

  /// Until then it keeps the model, whose end would wait for the request.
  void release() { model_.reset(); }

 private:
  enum class Stage : std::uint8_t { queued, running, withdrawn };

  bool leave_queue(Stage next) {
    Stage expected = Stage::queued;
    return stage_.compare_exchange_strong(expected, next);
  }

  std::optional<Model> model_;
  int64_t number_;
  std::atomic<Stage> stage_ = Stage::queued;
  bool has_ended_ = false;
  std::vector<Port> ports_;
  NamedTensors outputs_;
  std::exception_ptr error_;
};

int64_t next_ended() {
  std::unique_lock lock(ended().mutex);
  ended().changed.wait(lock, [] { return !ended().numbers.empty(); });
  const int64_t number = ended().numbers.front();
  ended().numbers.pop_front();
  return number;
}

}  // namespace

void bind_requests(nb::module_& module) {
  struct Handle {
    std::shared_ptr<PythonRequest> request;
  };
  nb::class_<Handle>(module, "_Request")
      .def("__init__",
           [](Handle* self, const Model& model, int64_t number) {
             new (self) Handle{std::make_shared<PythonRequest>(model, number)};
           })
      .def("submit",
           [](const Handle& self, const Model& model, const Inputs& inputs) {
             const NamedTensors arguments = arguments_of(inputs);
             const ReleasedGil released;
             model.submit(arguments, self.request);
           })
      .def("withdraw", [](const Handle& self) { return self.request->withdraw(); })
      .def("has_begun", [](const Handle& self) { return self.request->has_begun(); })
      .def(
          "wait",
          [](const Handle& self, std::optional<double> seconds) {
            return self.request->wait(seconds);
          },
          nb::arg().none(), WithoutGil())
      .def("outputs", [](const Handle& self) { return self.request->outputs(); })
      .def("release", [](const Handle& self) { self.request->release(); });
  module.def("_next_ended_request", &next_ended, WithoutGil());
}

}  // namespace turnout::python
