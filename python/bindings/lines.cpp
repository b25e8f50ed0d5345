// The user's line that an operation is recorded from.
#include <map>
#include <set>

#include "lazy/origin.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Guarded by the GIL, and never destroyed.
class Lines {
 public:
  /// Null for an instruction of this package.
  const std::string* of(PyFrameObject* frame) {
    constexpr std::size_t most_instructions = 1 << 14;
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const std::pair key(code.ptr(), PyFrame_GetLasti(frame));
    if (const auto found = known_.find(key); found != known_.end()) return found->second.line;

    const std::string file = text_of(code.attr("co_filename"));
    const std::string* line = nullptr;
    if (!file.starts_with(package_))
      line = &*texts_.insert(fmt::format("{}:{}", file, PyFrame_GetLineNumber(frame))).first;
    if (known_.size() >= most_instructions) std::exchange(known_, {});
    known_[key] = {code, line};
    return line;
  }

 private:
  struct Instruction {
    nb::object code;  // so that no other takes its address
    const std::string* line;
  };

  /// A file's name need not be UTF-8.
  static std::string text_of(nb::handle name) {
    return nb::bytes(name.attr("encode")("utf-8", "replace")).c_str();
  }

  static std::string package_folder() {
    const std::string file = text_of(nb::module_::import_("turnout").attr("__file__"));
    return file.substr(0, file.rfind('/') + 1);
  }

  std::string package_ = package_folder();
  std::map<std::pair<PyObject*, int>, Instruction> known_;
  std::set<std::string> texts_;
};

Lines* lines = nullptr;

const std::string* find_line() {
  if (!PyGILState_GetThisThreadState()) return nullptr;  // a thread that Python does not know
  const HeldGil held;
  const auto frame_in = [](const nb::object& it) {
    return reinterpret_cast<PyFrameObject*>(it.ptr());
  };
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    if (const std::string* line = lines->of(frame_in(frame))) return line;
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame_in(frame))));
  }
  return nullptr;
}

}  // namespace

void watch_lines() {
  lines = new Lines;
  lazy::set_line_finder(find_line);
}

}  // namespace turnout::python
