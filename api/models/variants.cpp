#include "api/models/variants.h"

#include "api/models/function.h"
#include "base/log.h"
#include "base/scanner.h"
#include "formats/onnx/header.h"

namespace turnout {
namespace {

/// For a program that assumed nothing, whether another could take `inputs`: they must give an
/// initializer, leave out an optional, or have two sizes where the model has one name. Importing
/// the model again to find that out would cost each bad request as much as loading.
bool may_need_another(const std::vector<Port>& ports, const NamedArrays& inputs) {
  if (ports.size() != inputs.size()) return true;
  SymbolValues sizes;
  for (const auto& [name, type] : ports) {
    const auto given = inputs.find(name);
    if (given == inputs.end()) return true;
    const Extents& extents = given->second.extents();
    for (std::size_t axis = 0; axis < std::min(extents.size(), type.shape.size()); ++axis) {
      const Symbol* symbol = type.shape[axis].as_symbol();
      if (symbol && sizes.try_emplace(symbol->name, extents[axis]).first->second != extents[axis])
        return true;
    }
  }
  return false;
}

}  // namespace

Variants::Variants(const std::filesystem::path& path, LoadOptions options)
    : path_(path), options_(std::move(options)) {
  if (names_plan(path)) {
    start_with(load_model(path, options_));
    return;
  }
  files_ = std::make_shared<onnx::Files>(
      path, names_onnx(path) ? FileKind::onnx : FileKind::text_graph, options_.mmap);
  start_from_files();
}

Variants::Variants(const Bytes& content, LoadOptions options)
    : path_(onnx::Files::bytes_name), options_(std::move(options)) {
  if (recognise_file(content.text().substr(0, signature_bytes)) == FileKind::plan) {
    start_with(load_plan(content, options_));
    return;
  }
  // A text graph may begin with comments.
  const bool is_text = Scanner(content.text()).accept("turnout");
  files_ = std::make_shared<onnx::Files>(content, is_text ? FileKind::text_graph : FileKind::onnx);
  start_from_files();
}

Variants::Variants(LoadedModel loaded) { start_with(std::move(loaded)); }

void Variants::start_with(LoadedModel loaded) {
  first_ = adopt(std::move(loaded));
  variants_.push_back({"", first_});
}

void Variants::start_from_files() {
  onnx::Files& files = *files_;
  if (files.kind() == FileKind::text_graph) {
    Graph graph = as_computed(read_text_graph(files, options_), options_);
    files.keep_in_memory(false);
    start_with(load_graph(std::move(graph), options_));
    return;
  }
  metadata_ = with_context(fmt::format("'{}'", path_.string()),
                           [&] { return onnx::parse_header(files.main().text()).metadata; });
  const std::optional<NamedArrays> examples = std::exchange(options_.examples, {});
  try {
    Imported imported = import_onnx(files, {options_.dims, examples, options_.state});
    watch_shapes(imported);
    first_ = program_for(std::move(imported));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::needs_inputs || examples) throw;
    log(LogLevel::info, "compiling waits for the first run: {}", error.what());
    declared_ = declared_interface(files);
  }
}

void Variants::watch_shapes(const Imported& imported) {
  const auto is_fixed = [](const Port& port) { return is_static(port.type.shape); };
  // Another program gives other bits, takes memory, and would have to be tuned too.
  if (options_.deterministic || options_.tune || !options_.memory_limits.empty() ||
      !options_.state.empty() || !imported.assumptions.empty() ||
      std::ranges::all_of(imported.graph.input_ports(), is_fixed))
    return;
  int64_t bytes = 0;
  for (const Node& node : imported.graph.nodes())
    bytes += node.op == Op::constant ? node.type().bytes().value() : 0;
  hot_shapes_ = std::make_shared<HotShapes>(
      bytes, [files = files_, options = options_, runs = runs_](const SymbolValues& sizes) {
        ImportOptions fixed{options.dims};
        for (const auto& [name, size] : sizes) fixed.dims[name] = {size, size};
        LoadedModel loaded =
            load_graph(as_computed(import_onnx(*files, fixed).graph, options), options);
        loaded.program->count_runs_with(runs);
        return std::shared_ptr<const Program>(std::move(loaded.program));
      });
}

std::optional<Variants::Variant> Variants::latest() const {
  const std::scoped_lock lock(mutex_);
  return variants_.empty() ? std::nullopt : std::optional(variants_.front());
}

std::shared_ptr<const Program> Variants::current() const {
  const std::scoped_lock lock(mutex_);
  return variants_.empty() ? nullptr : variants_.front().program;
}

void Variants::submit(std::function<void()> job) {
  if (!first_) return workers_.add(std::move(job));
  first_->submit(std::move(job));
}

Interface Variants::interface() const {
  const std::shared_ptr<const Program> program = current();
  return program ? Interface{program->plan().inputs, program->plan().outputs} : declared_;
}

std::shared_ptr<ModelFunction> Variants::function() {
  if (!files_) {
    fail(ErrorCode::invalid_argument,
         "{}: a plan keeps neither its graph nor its weights by name, so it can only be run; load "
         "the model that it was compiled from",
         path_.empty() ? "a function" : path_.string());
  }
  const std::scoped_lock lock(mutex_);
  if (!function_) function_ = std::make_shared<ModelFunction>(files_, options_);
  return function_;
}

void Variants::use(const std::function<NamedArrays()>& inputs, const Use& use) {
  const std::optional<Variant> tried = latest();
  std::optional<Error> refusal;
  try {
    if (tried) return use(*tried->program);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::invalid_graph)
      throw;
    if (!files_ || files_->kind() != FileKind::onnx ||
        (tried && tried->assumptions.empty() &&
         !may_need_another(tried->program->plan().inputs, inputs())))
      throw;
    refusal = error;
  }
  std::shared_ptr<const Program> program;
  try {
    program = program_for(import_onnx(*files_, {options_.dims, inputs(), options_.state}));
  } catch (const Error& error) {
    if (!refusal || error.code() != ErrorCode::io) throw;
    fail(refusal->code(), "{}; no other program can be compiled, since {}", refusal->what(),
         error.what());
  }
  use(*program);
}

std::shared_ptr<const Program> Variants::adopt(LoadedModel loaded) const {
  loaded.program->count_runs_with(runs_);
  return std::move(loaded.program);
}

std::shared_ptr<const Program> Variants::program_for(Imported imported) {
  constexpr std::size_t most_variants = 8;
  const std::scoped_lock lock(mutex_);
  if (const auto known = std::ranges::find(variants_, imported.assumptions, &Variant::assumptions);
      known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
    return variants_.front().program;
  }
  // With one program the weights are in memory once. With several, each change from one to another
  // imports the model, which must be quick.
  files_->keep_in_memory(function_ || !variants_.empty());
  variants_.push_front(
      {imported.assumptions,
       adopt(load_graph(as_computed(std::move(imported.graph), options_), options_))});
  if (variants_.size() > most_variants) variants_.pop_back();
  return variants_.front().program;
}

}  // namespace turnout
