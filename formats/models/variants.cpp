#include "formats/models/variants.h"

#include "base/log.h"

namespace turnout {
namespace {

std::filesystem::file_time_type written_at(const std::filesystem::path& path) {
  std::error_code reported_by_the_import;
  return std::filesystem::last_write_time(path, reported_by_the_import);
}

}  // namespace

Variants::Variants(std::filesystem::path path, LoadOptions options)
    : path_(std::move(path)), written_(written_at(path_)), options_(std::move(options)) {
  if (!names_onnx(path_)) {
    first_ = load_model(path_, options_).program;
    variants_.push_back({"", first_});
    return;
  }
  const std::optional<NamedArrays> examples = std::exchange(options_.examples, {});
  try {
    first_ = program_for(import_onnx(path_, {options_.dims, examples}));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::needs_inputs || examples) throw;
    log(LogLevel::info, "compiling waits for the first run: {}", error.what());
  }
  path_ = std::filesystem::absolute(path_);
}

std::shared_ptr<const Program> Variants::current() const {
  const std::scoped_lock lock(mutex_);
  return variants_.empty() ? nullptr : variants_.front().program;
}

Interface Variants::interface() const {
  const std::shared_ptr<const Program> program = current();
  return program ? Interface{program->plan().inputs, program->plan().outputs}
                 : declared_interface(path_);
}

void Variants::use(const std::function<NamedArrays()>& inputs, const Use& use) {
  const std::shared_ptr<const Program> tried = current();
  try {
    if (tried) return use(*tried);
  } catch (const Error& error) {
    const bool is_refusal =
        error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::invalid_graph;
    if (!is_refusal || !names_onnx(path_) || written_at(path_) != written_) throw;
  }
  // A program of the new file would answer for the old one.
  if (written_at(path_) != written_)
    fail(ErrorCode::io, "'{}' has changed since it was loaded: load it again", path_.string());
  use(*program_for(import_onnx(path_, {options_.dims, inputs()})));
}

std::shared_ptr<const Program> Variants::program_for(Imported imported) {
  constexpr std::size_t most_variants = 8;
  const std::scoped_lock lock(mutex_);
  if (const auto known = std::ranges::find(variants_, imported.assumptions, &Variant::assumptions);
      known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
  } else {
    variants_.push_front(
        {imported.assumptions,
         load_graph(as_computed(std::move(imported.graph), options_), options_).program});
    if (variants_.size() > most_variants) variants_.pop_back();
  }
  return variants_.front().program;
}

}  // namespace turnout
