// Operators that run a subgraph several times.
#include "base/log.h"
#include "formats/onnx/control/loop.h"
#include "formats/onnx/control/sequences.h"
#include "formats/onnx/operators.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

/// A copy of the body for each pass. Any state will do, but the passes must be known.
Items unroll(GraphBuilder& builder, Call& call, const Loop& loop, const Error& why) {
  constexpr int64_t most_passes = 1024;
  const std::string what = fmt::format("the number of passes ({})", why.what());
  const int64_t limit = loop.limit ? call.constants(*loop.limit, what)[0] : INT64_MAX;
  Items state = loop.state;
  Items rows(loop.body.graph().outputs.size() - 1 - state.size(), {Item::Kind::list});
  Value goes_on = loop.condition ? *loop.condition : builder.scalar(DType::boolean, 1);
  for (int64_t pass = 0; pass < limit && call.constants(goes_on, what)[0] != 0; ++pass) {
    if (pass == most_passes)
      fail(ErrorCode::unsupported, "{}, and it has over {} passes to unroll", why.what(),
           most_passes);
    state.insert(state.begin(), {Item::of(size_value(builder, pass)),
                                 Item::of(builder.scalar(DType::boolean, 1))});
    const Items given = loop.body.call(state, state[0].tensor());
    if (loop.condition) goes_on = builder.reshape(given[0].tensor(), {});
    state.assign(given.begin() + 1, given.end() - std::ssize(rows));
    for (std::size_t i = 0; i < rows.size(); ++i)
      rows[i].values.push_back(given[1 + state.size() + i].tensor());
  }
  for (const Item& list : rows) state.push_back(Item::of(stacked(builder, list)));
  return state;
}

Value loop(GraphBuilder& builder, Call& call) {
  const auto scalar = [&](std::size_t index) {
    return call.has_input(index) ? std::optional(builder.reshape(call.input(index), {}))
                                 : std::nullopt;
  };
  Loop operands{scalar(0), scalar(1), {}, call.graph("body")};
  for (std::size_t i = 2; i < call.input_count(); ++i) operands.state.push_back(call.item(i));
  const std::size_t given = operands.body.graph().outputs.size();
  expect(given > operands.state.size() && given > call.output_count(),
         "its body has {} outputs, which is too few", given);
  Items results;
  try {
    results = add_loop(builder, operands);
  } catch (const Error& error) {
    if (call.context().operators_left < 0) throw;
    log(LogLevel::info, "'{}' is unrolled: {}", builder.name(), error.what());
    results = unroll(builder, call, operands, error);
  }
  for (std::size_t i = 0; i < results.size(); ++i) call.set_output(i, results[i]);
  return {};
}

/// Steps along the first axis of each of `sequences`. `passed` are the body's operands. If that
/// draws random numbers, the last sequence is not its argument, but numbers the passes.
Values add_scan(GraphBuilder& builder, const Closure& body, const Values& state,
                const Values& sequences, const Values& passed) {
  return add_for(
      builder, {builder.shape(sequences[0])[0], state, sequences, passed},
      [&](GraphBuilder& b, const Values& in) {
        Items arguments;
        for (const Value value : std::span(in).first(in.size() - passed.size()))
          arguments.push_back(Item::of(value));
        std::optional<Value> pass;
        if (body.draws()) {
          pass = arguments.back().tensor();
          arguments.pop_back();
        }
        Values results;
        for (const Item& result : body.call(b, std::span(in).last(passed.size()), arguments, pass))
          results.push_back(result.tensor());
        return results;
      });
}

Value scan(GraphBuilder& builder, Call& call) {
  const bool has_batch = call.opset() < 9;
  if (has_batch && call.has_input(0))
    fail(ErrorCode::unsupported, "sequence_lens is not supported");
  const Closure body = call.graph("body");
  Values inputs;
  for (std::size_t i = has_batch ? 1 : 0; i < call.input_count(); ++i)
    inputs.push_back(call.input(i));
  const int64_t scanned = call.integer("num_scan_inputs");
  const int64_t carried = std::ssize(inputs) - scanned;
  const int64_t stacks = std::ssize(body.graph().outputs) - carried;
  expect(scanned > 0 && carried >= 0 && stacks >= 0,
         "num_scan_inputs is {}, which does not suit its inputs and its body", scanned);
  const auto list = [&](std::string_view name, int64_t length, int64_t fallback = 0) {
    Extents entries = call.integers(name, Extents(length, fallback));
    expect(std::ssize(entries) == length, "'{}' needs {} entries, found {}", name, length,
           entries.size());
    return entries;
  };
  const int64_t time = has_batch ? 1 : 0;
  const Extents axes = list("scan_input_axes", scanned, time);
  const Extents backward = list(has_batch ? "directions" : "scan_input_directions", scanned);
  for (int64_t i = 0; i < scanned; ++i) {
    Value& sequence = inputs[carried + i];
    sequence = builder.move_axis(backward[i] != 0 ? builder.flip(sequence, axes[i]) : sequence,
                                 axes[i], time);
  }
  if (body.draws()) {
    Shape passes = builder.shape(inputs.back());
    passes.resize(time + 1);
    inputs.push_back(builder.reshape(builder.iota(element_count(passes)), passes));
  }
  const auto one_sequence = [&](GraphBuilder& b, const Values& in) {
    const auto operands = in.begin() + std::ssize(inputs);
    return add_scan(b, body, {in.begin(), in.begin() + carried}, {in.begin() + carried, operands},
                    {operands, in.end()});
  };
  Values results =
      has_batch ? add_for(builder, {builder.shape(inputs.back())[0], {}, inputs, body.operands()},
                          one_sequence)
                : one_sequence(builder, joined({inputs, body.operands()}));
  const Extents places = list("scan_output_axes", stacks, time);
  const Extents prepends = list("scan_output_directions", stacks);
  for (int64_t i = 0; i < stacks; ++i) {
    Value& rows = results[carried + i];
    rows = builder.move_axis(prepends[i] != 0 ? builder.flip(rows, time) : rows, time, places[i]);
  }
  for (std::size_t i = 0; i < results.size(); ++i) call.set_output(i, results[i]);
  return {};
}

Value sequence_map(GraphBuilder& builder, Call& call) {
  const Closure body = call.graph("body");
  Items inputs;
  for (std::size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.item(i));
  expect(!inputs.empty() && inputs[0].is_sequence(), "its first input is not a sequence");
  const Value length = size_value(builder, length_of(builder, inputs[0]));
  Items outputs(body.graph().outputs.size(), {Item::Kind::list});
  for (int64_t i = 0, count = call.constants(length, "the sequence's length")[0]; i < count; ++i) {
    Items arguments = inputs;
    for (Item& argument : arguments) {
      if (argument.is_sequence())
        argument = Item::of(element_of(builder, call, argument, size_value(builder, i)));
    }
    auto output = outputs.begin();
    for (const Item& result : body.call(arguments, size_value(builder, i)))
      (output++)->values.push_back(result.tensor());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) call.set_output(i, outputs[i]);
  return {};
}

const Family family{{"Loop", loop}, {"Scan", scan}, {"SequenceMap", sequence_map}};

}  // namespace

}  // namespace turnout::onnx
