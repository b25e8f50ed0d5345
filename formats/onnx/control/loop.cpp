// A loop of the IR keeps the types of its state, and knows beforehand how many rows it will stack.
// ONNX's Loop promises neither, so its body is first tried to see what it does to the state.
#include "formats/onnx/control/loop.h"

#include <algorithm>

#include "base/log.h"
#include "formats/onnx/control/trial.h"
#include "formats/onnx/operators.h"
#include "ir/constants.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

using Kind = Item::Kind;

[[noreturn]] void give_up(std::string_view reason) { fail(ErrorCode::unsupported, "{}", reason); }

/// Calls `visit(size, the same size in each of others)`.
template <typename Visit, typename... Others>
void for_each_size(Visit visit, Form& form, const Others&... others) {
  for (std::size_t i = 0; i < form.types.size(); ++i) {
    for (int64_t axis = 0; axis < form.types[i].rank(); ++axis)
      visit(form.types[i].shape[axis], others.types[i].shape[axis]...);
  }
}

class LoopBuilder {
 public:
  /// With `only_appends`, it counts on the body doing nothing else to the sequences in its state.
  LoopBuilder(GraphBuilder& builder, const Loop& loop, bool only_appends)
      : builder_(builder), loop_(loop), first_(forms_of(builder.graph(), loop.state)) {
    for (std::size_t i = 0; i < first_.size(); ++i) {
      if (only_appends && loop.state[i].is_sequence()) first_[i] = {Kind::tail};
    }
    study();
  }

  Items run() {
    Items initial;
    const std::optional<Size> known = known_count();
    Size capacity = 0;
    if (grows_) {
      if (!loop_.limit) give_up("its state grows, but it has no trip count to bound that");
      capacity = max(builder_.read_sizes(*loop_.limit)[0], 0);
      if (capacity.bounds().low > INT32_MAX)
        give_up("its state grows, but its trip count does not bound that");
    }
    stored_ = forms_at(capacity);
    for (std::size_t i = 0; i < first_.size(); ++i)
      initial.push_back(first_[i].kind == Kind::tail
                            ? Item{Kind::tail}
                            : conform(builder_, loop_.state[i], first_[i], "the loop's state"));
    const Values state = padded(builder_, initial);

    // Rows can only be stacked once they are counted, so a loop that may end early then runs twice.
    Values results = known ? Values{} : add_while_loop(state);
    Size count = known.value_or(0);
    if (!known && (grows_ || !rows_.empty())) count = builder_.read_sizes(results[0], 0)[0];
    if (known || !rows_.empty()) results = add_counted_loop(state, count);

    Items outputs = cropped(builder_, std::span(results).subspan(1), count);
    auto row = results.begin() + 1 + std::ssize(state);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (first_[i].kind != Kind::tail) continue;
      const Values appended(row, row + appended_[i]);
      row += appended_[i];
      outputs[i] = extended(loop_.state[i], appended);
    }
    for (; !rows_.empty() && row != results.end(); ++row) outputs.push_back(Item::of(*row));
    return outputs;
  }

 private:
  Trial try_body(const Forms& state, std::optional<int> pass) const {
    Forms arguments = {{Kind::tensor, {{DType::i64, {}}}}, {}};
    arguments.insert(arguments.end(), state.begin(), state.end());
    return {builder_.graph(), loop_.body, arguments, [&](GraphBuilder& b, Items& items) {
              if (pass) items[0] = Item::of(b.scalar(DType::i64, *pass));
              items[1] = Item::of(b.scalar(DType::boolean, 1));
            }};
  }

  /// What the body gives in one pass. Sizes that come from the pass's number are those of `pass`.
  Forms forms_after(const Forms& state, int pass) const {
    const Trial trial = try_body(state, pass);
    if (std::ranges::any_of(trial.forms, [&](const Form& form) { return trial.is_local(form); }))
      give_up("the size of a result depends on data within the loop");
    return {trial.forms.begin() + 1, trial.forms.end()};
  }

  void study() {
    const std::size_t count = first_.size();
    Forms second = forms_after(first_, 0);
    const Forms untried = first_;
    appended_.resize(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (first_[i].kind == Kind::tail && second[i].kind == Kind::tail) {
        appended_[i] = std::ssize(second[i].types);
        std::ranges::copy(std::exchange(second[i].types, {}), std::back_inserter(rows_));
      } else if (!align(first_[i], second[i])) {
        give_up("the body changes the rank or the kind of its state");
      }
    }
    for (const Form& form : std::span(second).subspan(count)) {
      if (form.kind != Kind::tensor) give_up("a scan output is not a tensor");
      rows_.push_back(form.types[0]);
    }
    second.resize(count);
    growth_ = first_;
    for (Form& form : growth_) for_each_size([](Size& size) { size = 0; }, form);
    if (second != untried || std::ranges::count(appended_, 0) != std::ssize(appended_))
      study_change(second);

    const Trial any_pass = try_body(first_, std::nullopt);
    const std::optional<Array> goes_on = splat(any_pass.graph, any_pass.results[0].tensor());
    ends_early_ = loop_.condition && (grows_ || !goes_on || goes_on->integer(0) == 0);
  }

  /// A size may only be spelled otherwise after a pass, or grow by the same step in each. Typical
  /// values tell which it seems to be, and each run checks that.
  void study_change(const Forms& second) {
    Forms third = forms_after(second, 1);
    auto row = rows_.begin();
    for (std::size_t i = 0; i < first_.size(); ++i) {
      if (first_[i].kind == Kind::tail) {
        for (const TensorType& type : third[i].types) {
          if (!std::ranges::equal(type.shape, (row++)->shape, {}, typical_value, typical_value))
            give_up("it appends tensors of different shapes");
        }
        continue;
      }
      Form before = second[i];
      if (!align(before, third[i]) || before != second[i])
        give_up("the body keeps changing the kind of its state");
      const auto compare = [&](Size& growth, const Size& start, const Size& next,
                               const Size& last) {
        if (typical_value(last - next) == 0) return;
        growth = next - start;
        if (typical_value(growth) <= 0 || typical_value(growth) != typical_value(last - next))
          give_up("its state does not grow by the same step in each pass");
        grows_ = true;
      };
      for_each_size(compare, growth_[i], first_[i], second[i], third[i]);
    }
  }

  std::optional<Size> known_count() const {
    if (!loop_.limit && !loop_.condition) give_up("it has neither a trip count nor a condition");
    if (ends_early_ || !loop_.limit) return std::nullopt;
    return max(builder_.read_sizes(*loop_.limit)[0], 0) *
           (loop_.condition ? truth_of(builder_, *loop_.condition) : 1);
  }

  Forms forms_at(const Size& passes) const {
    Forms forms = first_;
    for (std::size_t i = 0; i < forms.size(); ++i)
      for_each_size([&](Size& size, const Size& growth) { size += growth * passes; }, forms[i],
                    growth_[i]);
    return forms;
  }

  /// State that grows is kept at its last size.
  Values padded(GraphBuilder& b, Items state) const {
    for (std::size_t i = 0; grows_ && i < state.size(); ++i) {
      for (std::size_t j = 0; j < state[i].values.size(); ++j) {
        Value& value = state[i].values[j];
        Shape after = stored_[i].types[j].shape;
        if (after == b.shape(value)) continue;
        for (std::size_t axis = 0; axis < after.size(); ++axis)
          after[axis] = after[axis] - b.shape(value)[axis];
        value = b.pad(value, Shape(after.size(), 0), after, identity_of(Op::add, b.dtype(value)));
      }
    }
    return flatten(state);
  }

  Items cropped(GraphBuilder& b, std::span<const Value> stored, const Size& passes) const {
    Items state = unflatten(stored_, stored);
    const Forms forms = forms_at(passes);
    for (std::size_t i = 0; i < state.size(); ++i) {
      for (std::size_t j = 0; j < state[i].values.size(); ++j) {
        Value& value = state[i].values[j];
        for (int64_t axis = 0; axis < b.rank(value); ++axis) {
          const Size& size = forms[i].types[j].shape[axis];
          if (size != b.shape(value)[axis]) value = b.slice(value, axis, 0, size);
        }
      }
    }
    return state;
  }

  struct Pass {
    Values next;  // the next pass's number, then the state
    Value goes_on;
    Values rows;
  };

  /// `in` starts with the pass's number and the state, and ends with the body's operands.
  Pass add_pass(GraphBuilder& b, std::span<const Value> in) const {
    b.set_name(builder_.name());
    const Size number = grows_ ? b.read_sizes(in[0], 0)[0] : 0;
    Items arguments = {Item::of(in[0]), Item::of(b.scalar(DType::boolean, 1))};
    for (Item& item : cropped(b, in.subspan(1), number)) arguments.push_back(std::move(item));
    const Items given = loop_.body.call(b, in.last(loop_.body.operands().size()), arguments, in[0]);

    Pass pass{.goes_on = b.reshape(given[0].tensor(), {})};
    const Forms forms = forms_at(number + 1);
    Items state;
    for (std::size_t i = 0; i + 1 < given.size(); ++i) {
      const bool is_state = i < forms.size() && forms[i].kind != Kind::tail;
      if (is_state) state.push_back(conform(b, given[i + 1], forms[i], "the loop's next state"));
      if (!is_state && i < forms.size()) state.push_back({Kind::tail});
      for (const Value row : is_state ? Values{} : given[i + 1].values)
        pass.rows.push_back(conform(b, row, rows_.at(pass.rows.size()), "what the loop stacks"));
    }
    pass.next = joined({Values{b.apply(Op::add, in[0], 1)}, padded(b, state)});
    return pass;
  }

  Values add_counted_loop(const Values& state, const Size& count) const {
    const ForLoop loop{
        count, joined({Values{builder_.scalar(DType::i64, 0)}, state}), {}, loop_.body.operands()};
    return add_for(builder_, loop, [&](GraphBuilder& b, const Values& in) {
      const Pass pass = add_pass(b, in);
      return joined({pass.next, pass.rows});
    });
  }

  /// Its state ends with the condition.
  Values add_while_loop(const Values& state) const {
    const Value condition = loop_.condition ? *loop_.condition : builder_.scalar(DType::boolean, 1);
    const Value limit = loop_.limit ? *loop_.limit : size_value(builder_, INT64_MAX);
    const std::size_t flag = state.size() + 1;
    return add_while(
        builder_, joined({Values{builder_.scalar(DType::i64, 0)}, state, {&condition, 1}}),
        joined({{&limit, 1}, loop_.body.operands()}),
        [&](GraphBuilder& b, const Values& in) {
          return Values{
              b.apply(Op::logical_and, {in[flag], b.apply(Op::less, {in[0], in[flag + 1]})})};
        },
        [&](GraphBuilder& b, const Values& in) {
          const Pass pass = add_pass(b, in);
          return joined({pass.next, {&pass.goes_on, 1}});
        });
  }

  /// `appended` has a stack for each element that a pass appends.
  Item extended(const Item& sequence, const Values& appended) const {
    if (appended.empty()) return sequence;
    Value rows = builder_.move_axis(stacked(builder_, {Kind::list, appended}), 0, 1);
    Shape shape = builder_.shape(appended[0]);
    shape[0] *= std::ssize(appended);
    rows = builder_.reshape(rows, shape);
    return {
        Kind::stack,
        {sequence.values.empty() ? rows : builder_.concat({stacked(builder_, sequence), rows}, 0)}};
  }

  GraphBuilder& builder_;
  const Loop& loop_;
  Forms first_, growth_,
      stored_;                    // of the state: at the start, what a pass adds, and as it is kept
  Extents appended_;              // by sequence, the elements that a pass appends
  std::vector<TensorType> rows_;  // those elements, then the scan outputs
  bool grows_ = false;
  bool ends_early_ = false;
};

}  // namespace

Items add_loop(GraphBuilder& builder, const Loop& loop) {
  std::optional<LoopBuilder> studied;
  if (std::ranges::any_of(loop.state, &Item::is_sequence)) {
    try {
      studied.emplace(builder, loop, true);
    } catch (const Error& error) {
      log(LogLevel::debug, "'{}' does more than append to its sequences: {}", builder.name(),
          error.what());
    }
  }
  if (!studied) studied.emplace(builder, loop, false);
  return studied->run();
}

}  // namespace turnout::onnx
