#include "kernels/builder.h"

#include <algorithm>
#include <cstring>

#include "ir/views.h"
#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

std::string types_of(const Registers& values) {
  std::vector<Type> types;
  for (const Register& value : values) types.push_back(value.type);
  return fmt::format("{}", fmt::join(types, ", "));
}

}  // namespace

Register Builder::real(DType dtype, double value) {
  if (!is_float(dtype)) return integer(dtype, static_cast<int64_t>(value));
  const Array rounded = Array::of_reals(dtype, {}, {value});
  uint64_t bits = 0;
  std::memcpy(&bits, rounded.bytes().data(), rounded.bytes().size());
  return pure({dtype}, fmt::format("arith.constant 0x{:X} : {}", bits, dtype), {});
}

Register Builder::integer(DType dtype, int64_t value) {
  if (is_float(dtype)) return real(dtype, static_cast<double>(value));
  if (dtype == DType::boolean)
    return pure({dtype}, fmt::format("arith.constant {}", value != 0), {});
  const int spare = 64 - (8 * byte_width(dtype));
  value = static_cast<int64_t>(static_cast<uint64_t>(value) << spare) >> spare;
  return pure({dtype}, fmt::format("arith.constant {} : {}", value, Type{dtype}), {});
}

Register Builder::size(const Size& size, const Variables& variables, std::optional<DType> as) {
  const DType dtype = as.value_or(index_type_);
  if (narrow_limit_ && dtype == index_type_ &&
      (size.bounds().high > *narrow_limit_ || size.bounds().low < -*narrow_limit_)) {
    fail(ErrorCode::unsupported, "it may count beyond {}, the most that this driver does rightly",
         *narrow_limit_);
  }
  // Sorted so that each partial result belongs to the outermost scope possible.
  const auto combine = [](Registers values,
                          Register (*operation)(const Register&, const Register&)) {
    std::ranges::sort(values, {},
                      [](const Register& r) { return std::tuple(r.depth, r.lanes(), r.name); });
    Register result = values.front();
    for (std::size_t i = 1; i < values.size(); ++i) result = operation(result, values[i]);
    return result;
  };
  Registers terms;
  // The length of a concat has a symbol for each part, and one argument serves for them all.
  if (constexpr std::size_t most_terms = 32; size.terms().size() > most_terms) {
    for (const auto& [product, factor] : split_by_index(size))
      terms.push_back(this->size(product, variables, as) *
                      convert(word({Argument::none, factor}), dtype));
    return combine(std::move(terms), operator+);
  }
  if (size.offset() != 0 || size.is_constant()) terms.push_back(integer(dtype, size.offset()));
  for (const Size::Term& term : size.terms()) {
    Registers factors;
    if (term.coefficient != 1) factors.push_back(integer(dtype, term.coefficient));
    for (const auto& factor : term.factors) factors.push_back(atom(factor, variables, dtype));
    terms.push_back(combine(std::move(factors), operator*));
  }
  return combine(std::move(terms), operator+);
}

Register Builder::atom(const std::shared_ptr<const Size::Atom>& atom, const Variables& variables,
                       DType as) {
  using Kind = Size::Atom::Kind;
  if (!depends_on_index(Size(atom))) return convert(word({Argument::none, Size(atom)}), as);
  if (atom->kind == Kind::symbol) return convert(variables.at(atom->symbol.name), as);
  // It is a part of an address too, so it fits, and a narrow division is far cheaper.
  if (as == DType::i64 && index_type_ != as)
    return convert(this->atom(atom, variables, index_type_), as);
  const Register left = size(atom->left, variables, as);
  if (atom->kind != Kind::floor_divide) {
    const Register right = size(atom->right, variables, as);
    return atom->kind == Kind::min ? minimum(left, right) : maximum(left, right);
  }
  // The divisor is an extent. Where it is 0 nothing is visited, but a hoisted division still runs.
  const Register right = size(max(atom->right, 1), variables, as);
  if (atom->left.bounds().low >= 0) return divide_natural(left, right);
  const Register negative = left < 0;
  const Register quotient = divide_natural(select(negative, -1 - left, left), right);
  return select(negative, -1 - quotient, quotient);
}

Register Builder::word(const Argument& wanted) {
  auto found = std::ranges::find(arguments_, wanted);
  if (found == arguments_.end()) found = arguments_.insert(found, wanted);
  return argument(static_cast<int>(found - arguments_.begin()));
}

Register Builder::passed(int64_t value) {
  return convert(word({Argument::none, value}), index_type_);
}

Pointer Builder::buffer(int number, DType element) { return {to_address(word({number})), element}; }

Registers Builder::loop(const Register& begin, const Register& end, int64_t step,
                        const Registers& initial, const LoopBody& body) {
  const Register stride = integer(begin.dtype(), step);
  Register counter;
  std::vector<std::string> bindings;
  Registers yielded;
  const std::string text = region(
      [&] {
        counter = fresh(begin.type);
        Registers carried;
        for (const Register& value : initial) {
          carried.push_back(fresh(value.type));
          bindings.push_back(fmt::format("{} = {}", carried.back(), value));
        }
        return body(counter, carried);
      },
      yielded);
  const std::string state =
      initial.empty()
          ? ""
          : fmt::format(" iter_args({}) -> ({})", fmt::join(bindings, ", "), types_of(initial));
  return results(initial, fmt::format("scf.for {} = {} to {} step {}{} : {} {}", counter, begin,
                                      end, stride, state, begin.type, text));
}

void Builder::for_each(const Register& begin, const Register& end, int64_t step,
                       const std::function<void(const Register&)>& body) {
  loop(begin, end, step, {}, [&](const Register& counter, const Registers&) {
    body(counter);
    return Registers{};
  });
}

Registers Builder::if_else(const Register& condition, const std::function<Registers()>& then,
                           const std::function<Registers()>& otherwise) {
  Registers yielded;
  const std::string first = region(then, yielded);
  const std::string second = otherwise ? " else " + region(otherwise, yielded) : "";
  const std::string types = yielded.empty() ? "" : fmt::format(" -> ({})", types_of(yielded));
  return results(yielded, fmt::format("scf.if {}{} {}{}", condition, types, first, second));
}

void Builder::if_then(const Register& condition, const std::function<void()>& then) {
  if_else(
      condition,
      [&] {
        then();
        return Registers{};
      },
      nullptr);
}

Register Builder::math(std::string_view name, const Registers& operands) {
  const Type type = operands.front().type;
  return pure(type, fmt::format("math.{} {} : {}", name, fmt::join(operands, ", "), type),
              operands);
}

Register Builder::divide_roughly(const Register& a, const Register& b) { return a / b; }

Register Builder::divide(const Register& a, const Register& b) { return a / b; }

Register Builder::look_up(const Pointer& table, const Register& codes) {
  Registers found;
  for (int lane = 0; lane < codes.lanes(); ++lane)
    found.push_back(load(offset(table, convert(extract(codes, lane), address_type()))));
  return assemble(found);
}

Register Builder::pick_bytes(std::span<const uint8_t, 16> table, const Register& codes) {
  constexpr uint32_t each_byte = 0x01010101;
  Registers choices;
  for (const uint32_t entry : table) choices.push_back(like(codes, entry * each_byte));
  // Each bit of the codes halves the choice.
  for (int bit = 0; choices.size() > 1; ++bit) {
    const Register is_set = ((codes >> bit) & like(codes, each_byte)) * 255;
    for (std::size_t i = 0; i < choices.size(); i += 2)
      choices[i / 2] = choices[i] ^ ((choices[i] ^ choices[i + 1]) & is_set);
    choices.resize(choices.size() / 2);
  }
  return choices[0];
}

Register Builder::table_address(std::span<const uint32_t> table, int space) {
  const auto [entry, is_new] = table_numbers_.try_emplace(table.data(), table_numbers_.size());
  if (is_new) {
    tables_ += fmt::format(
        "llvm.mlir.global private constant @table{0}(dense<[{1}]> : tensor<{2}xi32>) "
        "{{addr_space = {3} : i32, alignment = 4}} : !llvm.array<{2} x i32>\n",
        entry->second, fmt::join(table, ", "), table.size(), space);
  }
  return pure({}, fmt::format("llvm.mlir.addressof @table{} : !llvm.ptr<{}>", entry->second, space),
              {});
}

Register Builder::negate(const Register& x) {
  Register result = pure(x.type, fmt::format("arith.negf {} : {}", x, x.type), {x});
  negated_[result.name] = x;
  return result;
}

Register Builder::before_negation(const Register& x) const {
  const auto found = negated_.find(x.name);
  return found == negated_.end() ? x : found->second;
}

Register Builder::larger(const Register& a, const Register& b) { return select(a < b, b, a); }

Register Builder::test_nan(const Register& value) {
  return pure({DType::boolean, value.lanes()},
              fmt::format("arith.cmpf uno, {0}, {0} : {1}", value, value.type), {value});
}

Registers Builder::in_this_scope(const std::function<Registers()>& write) {
  const int before = std::exchange(outermost_, static_cast<int>(scopes_.size()) - 1);
  Registers results = write();
  outermost_ = before;
  return results;
}

Register Builder::pure(Type type, const std::string& text, const Registers& operands) {
  int depth = 0;
  for (const Register& operand : operands) depth = std::max(depth, operand.depth);
  while (depth < outermost_ && !operands.empty() && !scopes_.at(depth).known.contains(text))
    ++depth;
  const auto [entry, is_new] = scopes_.at(depth).known.try_emplace(text);
  if (is_new) {
    entry->second = fresh(type);
    entry->second.depth = depth;
    write(depth, fmt::format("{} = {}", entry->second, text));
  }
  Register result = entry->second;
  result.type = type;  // MLIR's integers have no sign, so one text may serve two types
  return result;
}

Register Builder::effect(Type type, const std::string& text) {
  Register result = fresh(type);
  statement(fmt::format("{} = {}", result, text));
  return result;
}

Register Builder::fetch(Type type, const std::string& text) {
  if (!keeps_loads_) return effect(type, text);
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.known.find(text); found != scope.known.end())
      return {this, found->second.name, type, found->second.depth};
  }
  return scopes_.back().known[text] = effect(type, text);
}

void Builder::statement(const std::string& text) {
  write(static_cast<int>(scopes_.size()) - 1, text);
}

Register Builder::fresh(Type type) {
  return {this, fmt::format("%v{}", next_name_++), type, static_cast<int>(scopes_.size()) - 1};
}

void Builder::write(int depth, const std::string& line) {
  scopes_[depth].text.append(2 * (depth + 1), ' ').append(line).push_back('\n');
}

std::string Builder::region(const std::function<Registers()>& fill, Registers& yielded) {
  scopes_.emplace_back();
  yielded = fill();
  if (!yielded.empty()) {
    statement(fmt::format("scf.yield {} : {}", fmt::join(yielded, ", "), types_of(yielded)));
  }
  const std::string text = std::move(scopes_.back().text);
  scopes_.pop_back();
  return fmt::format("{{\n{}{:{}}}}", text, "", 2 * scopes_.size());
}

Registers Builder::results(const Registers& like, const std::string& operation) {
  Registers made;
  for (const Register& value : like) made.push_back(fresh(value.type));
  statement(made.empty() ? operation : fmt::format("{} = {}", fmt::join(made, ", "), operation));
  return made;
}

}  // namespace turnout::kernels

fmt::format_context::iterator fmt::formatter<turnout::kernels::Type>::format(
    const turnout::kernels::Type& type, format_context& context) const {
  using turnout::DType;
  std::string element(info(type.element).name);
  if (type.element == DType::boolean) element = "i1";
  if (is_unsigned(type.element)) element[0] = 'i';
  if (type.lanes == 1) return fmt::format_to(context.out(), "{}", element);
  return fmt::format_to(context.out(), "vector<{}x{}>", type.lanes, element);
}
