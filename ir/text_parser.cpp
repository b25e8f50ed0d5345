#include <charconv>

#include "base/error.h"
#include "base/limits.h"
#include "base/scanner.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/text_attributes.h"
#include "ir/verify.h"

namespace turnout {
namespace {

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::invalid_file, format, std::forward<Args>(args)...);
}

class Parser {
 public:
  Parser(std::string_view text, std::function<Size(const Symbol&)> size_of)
      : in_(text), size_of_(std::move(size_of)), bytes_left_(8 * std::ssize(text)) {}

  Graph parse() {
    Graph result;
    try {
      in_.expect("turnout");
      if (const int64_t version = in_.integer(); version != text_format_version) {
        refuse("it has format version {}; this release reads version {}", version,
               text_format_version);
      }
      while (in_.accept("symbol")) symbol();
      in_.expect("graph");
      result = graph();
      while (in_.accept("data")) data();
      if (!in_.at_end()) in_.expected("'data' or the end of the text");
    } catch (const Error& error) {
      fail(error.code(), "line {}: {}", in_.line(), error.what());
    }
    if (!unfilled_.empty())
      refuse("the data of the constant @{} is missing", unfilled_.begin()->first);
    verify(result);
    return result;
  }

 private:
  using Names = std::map<std::string, Value>;

  template <typename Item>
  void list(std::string_view close, Item item) {
    if (in_.accept(close)) return;
    do {
      item();
    } while (in_.accept(","));
    in_.expect(close);
  }

  void symbol() {
    Symbol declared{in_.name()};
    if (in_.accept("from")) declared.bounds.low = in_.integer();
    if (in_.accept("to")) declared.bounds.high = in_.integer();
    if (in_.accept("multiple")) declared.multiple = in_.integer();
    if (declared.bounds.low > declared.bounds.high || declared.multiple < 1) {
      refuse("no value fits the symbol {}", quote_name(declared.name));
    }
    if (!symbols_.emplace(declared.name, size_of_ ? size_of_(declared) : Size(declared)).second) {
      refuse("the symbol {} is declared twice", quote_name(declared.name));
    }
  }

  Size size() {
    return in_.size([&](const std::string& name) {
      if (!symbols_.contains(name)) refuse("the symbol {} is not declared", quote_name(name));
      return symbols_.at(name);
    });
  }

  Shape sizes() {
    Shape shape;
    in_.expect("[");
    list("]", [&] { shape.push_back(size()); });
    return shape;
  }

  template <typename Number>
  static Number to_number(std::string_view text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end())
      refuse("'{}' is not a number of this type", text);
    return number;
  }

  Array array(DType dtype) {
    const Shape shape = sizes();
    if (TensorType{dtype, shape}.bytes().value() > bytes_left_) {
      refuse("the data of a constant of {} is missing", to_string(TensorType{dtype, shape}));
    }
    Array result(dtype, evaluate(shape));
    bytes_left_ -= static_cast<int64_t>(result.bytes().size());
    if (in_.accept("@")) {
      // Copies of an Array share its bytes, so they can be filled in when the data comes.
      if (!unfilled_.emplace(in_.integer(), result.bytes()).second)
        refuse("two constants share their data");
      return result;
    }
    Array parts = result.parts();
    const DType part = parts.dtype();
    int64_t count = 0;
    in_.expect("(");
    list(")", [&] {
      const std::string_view text = in_.number();
      if (count == parts.size()) refuse("too many elements for {}", to_string(result.type()));
      if (is_float(part) || is_float8(part)) {
        parts.set_real(count,
                       part == DType::f64 ? to_number<double>(text) : to_number<float>(text));
      } else {
        parts.set_integer(count, to_number<int64_t>(text));
        if (parts.integer(count) != to_number<int64_t>(text))
          refuse("{} does not fit {}", text, part);
      }
      ++count;
    });
    if (count != parts.size()) refuse("too few elements for {}", to_string(result.type()));
    return result;
  }

  void data() {
    in_.expect("@");
    const int64_t number = in_.integer();
    const auto entry = unfilled_.extract(number);
    if (!entry) refuse("no constant uses the data @{}", number);
    const Bytes& bytes = entry.mapped();
    const std::string_view digits = in_.number();
    if (digits[0] != 'x' || digits.size() != (2 * bytes.size()) + 1) {
      refuse("expected 'x' and {} hexadecimal digits", 2 * bytes.size());
    }
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const char* pair = &digits[(2 * i) + 1];
      unsigned char byte = 0;
      if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2)
        refuse("expected hexadecimal digits");
      bytes.data()[i] = std::byte{byte};
    }
  }

  TextAttribute attribute() {
    if (in_.peek() == '[') return sizes();
    if (in_.peek() == '"') return in_.name();
    if (in_.accept("graph")) return std::make_shared<const Graph>(graph());
    for (const DTypeInfo& type : all_dtypes()) {
      if (in_.accept(type.name)) return array(type.dtype);
    }
    return to_number<double>(in_.number());
  }

  std::string value_name() {
    in_.expect("%");
    return in_.name();
  }

  Value value(const Names& names) {
    const std::string name = value_name();
    if (!names.contains(name)) refuse("%{} is not defined", name);
    return names.at(name);
  }

  std::string optional_name(std::string otherwise) {
    return in_.peek() == '"' ? in_.name() : std::move(otherwise);
  }

  void node(Graph& target, Names& names) {
    std::vector<std::string> results;
    list("=", [&] { results.push_back(value_name()); });
    Node made{parse_op(in_.name())};
    in_.expect("(");
    list(")", [&] { made.inputs.push_back(value(names)); });
    TextAttributes attributes;
    if (in_.accept("{")) {
      list("}", [&] {
        std::string key = in_.name();
        in_.expect("=");
        if (!attributes.emplace(key, attribute()).second)
          refuse("the attribute '{}' is given twice", key);
      });
    }
    if (in_.accept(":")) {
      do {
        const DType dtype = parse_dtype(in_.name());
        made.types.push_back({dtype, sizes()});
      } while (in_.accept(","));
    }
    made.name = optional_name(made.op == Op::input && nesting_ == 1 ? results.at(0) : "");
    read_attributes(std::move(attributes), made);
    const std::vector<TensorType> stated = made.types;
    const Values values = add_node(target, std::move(made));
    const Node& added = target.node(values[0]);
    if (values.size() != results.size())
      refuse("{} has {} results", describe(added), values.size());
    if (!stated.empty() && stated != added.types)
      refuse("{} gives {}", describe(added), to_string(added.type()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!names.emplace(results[i], values[i]).second) refuse("%{} is defined twice", results[i]);
    }
  }

  Graph graph() {
    if (++nesting_ > limits::lowered_nesting)
      refuse("graphs nest more than {} deep", limits::lowered_nesting);
    Graph result;
    Names names;
    in_.expect("{");
    while (!in_.accept("}")) {
      if (in_.accept("require")) {
        const Size left = size();
        in_.expect("==");
        const Size zero = left - size();
        in_.expect("else");
        std::string message = in_.name();
        result.require({zero, std::move(message), sizes()});
      } else if (in_.accept("output")) {
        const Value output = value(names);
        result.add_output(
            optional_name(nesting_ == 1 ? fmt::format("output{}", result.outputs().size()) : ""),
            output);
      } else if (in_.peek() == '%') {
        node(result, names);
      } else {
        in_.expected("a node, 'require', 'output' or '}'");
      }
    }
    --nesting_;
    return result;
  }

  Scanner in_;
  std::function<Size(const Symbol&)> size_of_;
  int64_t bytes_left_;  // that the text could spell, at 8 to a digit
  std::map<std::string, Size> symbols_;
  std::map<int64_t, Bytes> unfilled_;
  int nesting_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text, const std::function<Size(const Symbol&)>& size_of) {
  return Parser(text, size_of).parse();
}

}  // namespace turnout
