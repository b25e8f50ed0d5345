#include "tests/fuzz/readers.h"

#include <unistd.h>

#include <array>
#include <cstring>

#include "api/models/loading.h"
#include "backends/vulkan/vulkan_device.h"
#include "base/cancellation.h"
#include "base/writing.h"
#include "executor/plan_container.h"
#include "executor/plan_file.h"
#include "formats/arrays/archive.h"
#include "ir/text.h"
#include "kernels/cache.h"
#include "planner/compile.h"
#include "planner/plan/outline.h"
#include "planner/selection/user_contracts.h"

namespace turnout::test {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  Scratch() { fs::create_directories(path); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = fs::temp_directory_path() / fmt::format("turnout-reader-{}", getpid());
};

fs::path saved(std::string_view name, std::string_view content) {
  static const Scratch scratch;
  write_file(scratch.path / name, content);
  return scratch.path / name;
}

const std::shared_ptr<Device>& cpu() {
  static const std::shared_ptr<Device> device = open_device("cpu", 1);
  return device;
}

/// A valid model may take as long as it likes, so only a small one is run.
bool is_small(const Plan& plan, const SymbolValues& symbols) {
  constexpr int64_t most = 1 << 22;
  const auto fits = [&](const Size& size) { return size.evaluate(symbols) < most; };
  return std::ranges::all_of(plan.buffers, fits, &Plan::Buffer::bytes) &&
         std::ranges::all_of(plan.steps, fits, &Plan::Step::work) &&
         std::ranges::all_of(plan.steps, fits, &Plan::Step::tasks);
}

void run_briefly(Plan plan) {
  const SymbolValues symbols = typical_symbols(plan);
  if (!is_small(plan, symbols)) return;
  std::vector<Array> inputs;
  for (const auto& [name, type] : plan.inputs) {
    const Array& input = inputs.emplace_back(type.dtype, evaluate(type.shape, symbols));
    std::memset(input.bytes().data(), 0, input.bytes().size());
    if (is_real(type.dtype) && input.size() > 0) inputs.back().set_integer(0, 1);
  }
  plan.devices[0].memory_limit = 1 << 26;
  static int passes_left = 0;
  passes_left = 100;
  set_interrupt_check([] {
    if (--passes_left == 0) fail(ErrorCode::cancelled, "the loop goes on");
  });
  const std::shared_ptr<void> reset(nullptr, [](void*) { set_interrupt_check(nullptr); });
  Program(std::move(plan), {cpu()}).run(inputs);
}

Plan compiled(Graph graph, const Destination& destination, BindingTable bindings) {
  const CompileOptions options{.bindings = std::move(bindings),
                               .cache_folder = kernels::Cache::default_folder()};
  return compile(std::move(graph), {&destination, 1}, options).plan;
}

void read_model(const fs::path& path) {
  run_briefly(compiled(read_graph(path, {}), {"cpu", cpu()->target()}, BindingTable::built_in()));
}

void read_contracts(std::string_view content) {
  static const Graph graph = parse_graph(R"(turnout 1 graph {
    %x = input() : f32[4, 8]  %w = input() : f32[8, 8]
    %p = matmul(%x, %w)  %t = tanh(%p)  %s = softmax(%t) {axes = [1]}  output %s })");
  const fs::path folder = saved("input.toml", content).parent_path();
  const BindingTable bindings = load_bindings({&folder, 1});
  compiled(graph, {"cpu", cpu()->target()}, bindings);
  compiled(graph, {"vulkan", vulkan_target()}, bindings);
}

void read_arrays(const fs::path& path) {
  read_metadata(path);
  for (const auto& [name, array] : read_archive(path)) {
    if (array.size() > 0) array.real(array.size() - 1);
  }
}

/// Checksums would stop nearly every change to a file, so anything but a whole plan is taken for
/// the blocks of one, with this between them.
constexpr std::string_view between_blocks = "\n=block=\n";
constexpr std::string_view of_version_1 = "version 1:";

/// It is loaded but not run: a plan holds machine code.
void read_plan(std::string_view content) {
  const fs::path path = saved("input.plan", content);
  if (!content.starts_with("TURN")) {
    Container container;
    if (content.starts_with(of_version_1)) {
      content.remove_prefix(of_version_1.size());
      container.version = 1;
    }
    std::vector<Bytes>& blocks = container.blocks;
    for (std::size_t end = 0; end != std::string_view::npos;) {
      end = content.find(between_blocks);
      blocks.push_back(Bytes::copy_of(content.substr(0, end)));
      if (end != std::string_view::npos) content.remove_prefix(end + between_blocks.size());
    }
    write_container(path, container);
  }
  for (const Plan& plan : load_plans(path)) {
    summarize(plan);
    const SymbolValues symbols = typical_symbols(plan);
    lay_out_arenas(plan, symbols);
    for (const Route& route : routes_of(plan)) predict_nanoseconds(plan, route.steps, symbols);
    if (plan.devices.size() == 1) Program(plan, {cpu()}).main_route();
    routes_in(plan);
  }
}

}  // namespace

bool Reader::accepts(std::string_view content) const {
  try {
    read(content);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::internal) throw;
    return false;
  }
}

std::span<const Reader> all_readers() {
  using Text = std::string_view;
  static constexpr auto readers = std::to_array<Reader>({
      {"onnx", [](Text content) { read_model(saved("input.onnx", content)); }},
      {"tir", [](Text content) { read_model(saved("input.tir", content)); }},
      {"toml", read_contracts},
      {"npy", [](Text content) { read_array(saved("input.npy", content)); }},
      {"npz", [](Text content) { read_arrays(saved("input.npz", content)); }},
      {"safetensors", [](Text content) { read_arrays(saved("input.safetensors", content)); }},
      {"gguf", [](Text content) { read_arrays(saved("input.gguf", content)); }},
      {"plan", read_plan},
  });
  return readers;
}

}  // namespace turnout::test
