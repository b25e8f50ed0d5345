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
  /// The innermost line outside this package, or null.
  const std::string* find() {
    nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    for (; frame && !frame.is_none(); frame = nb::getattr(frame, back_)) {
      if (const std::string* line = of(frame)) return line;
    }
    return nullptr;
  }

 private:
  /// Null for an instruction of this package.
  const std::string* of(nb::handle object) {
    constexpr std::size_t most_instructions = 1 << 14;
    auto* frame = reinterpret_cast<PyFrameObject*>(object.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const std::pair key(code.ptr(), nb::cast<int>(nb::getattr(object, position_)));
    if (const auto found = known_.find(key); found != known_.end()) return found->second.line;

    const std::string file = text_of(code.attr("co_filename"));
    const std::string* line = nullptr;
    if (!file.starts_with(package_))
      line = &*texts_.insert(fmt::format("{}:{}", file, PyFrame_GetLineNumber(frame))).first;
    if (known_.size() >= most_instructions) std::exchange(known_, {});
    known_[key] = {code, line};
    return line;
  }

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

  // The stable ABI reaches these by name alone.
  nb::object back_ = nb::steal(PyUnicode_InternFromString("f_back"));
  nb::object position_ = nb::steal(PyUnicode_InternFromString("f_lasti"));
  std::string package_ = package_folder();
  std::map<std::pair<PyObject*, int>, Instruction> known_;
  std::set<std::string> texts_;
};

Lines* lines = nullptr;

const std::string* find_line() {
  if (!PyGILState_GetThisThreadState()) return nullptr;  // a thread that Python does not know
  const HeldGil held;
  return lines->find();
}

}  // namespace

void watch_lines() {
  lines = new Lines;
  lazy::set_line_finder(find_line);
}

}  // namespace turnout::python
