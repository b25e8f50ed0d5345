// If. The IR wants the same types from both branches, and ONNX does not.
#include <algorithm>

#include "formats/onnx/control/trial.h"
#include "formats/onnx/operators.h"
#include "ir/constants.h"
#include "ir/control.h"
#include "ir/rewrite.h"

namespace turnout::onnx {
namespace {

class Branches {
 public:
  Branches(GraphBuilder& builder, Call& call)
      : builder_(builder),
        call_(call),
        condition_(builder.reshape(call.input(0), {})),
        closures_{call.graph("then_branch"), call.graph("else_branch")} {
    expect(builder.dtype(condition_) == DType::boolean, "the condition is {}, not bool",
           builder.dtype(condition_));
    for (const Closure& closure : closures_)
      expect(closure.graph().outputs.size() == call.output_count(),
             "a branch has {} outputs, expected {}", closure.graph().outputs.size(),
             call.output_count());
  }

  Items run() {
    if (is_constant(builder_.graph(), condition_)) return settled();
    for (std::size_t side = 0; side < 2; ++side) {
      try {
        trials_.emplace_back(builder_.graph(), closures_[side], Forms{});
      } catch (const Error& error) {
        if (error.code() == ErrorCode::needs_inputs) return settled();
        if (error.code() != ErrorCode::invalid_graph) throw;
        // Exporters guard a branch that cannot work with these shapes.
        const Size truth = truth_of(builder_, condition_);
        call_.require(side == 0 ? truth : 1 - truth,
                      fmt::format("the branch that is taken cannot run: {}", error.what()));
        return closures_[1 - side].call({});
      }
    }
    for (std::size_t i = 0; i < call_.output_count(); ++i) {
      if (!align(trials_[0].forms[i], trials_[1].forms[i])) return settled();
    }
    const Forms forms = common_forms();
    const auto give = [&](GraphBuilder& b, const Trial& trial) {
      Items results;
      for (std::size_t i = 0; i < forms.size(); ++i)
        results.push_back(conform(b, trial.results[i], forms[i], "a branch's result"));
      return flatten(results);
    };
    const bool gives_nothing = std::ranges::all_of(
        forms, [](const Form& form) { return form.types.empty() && !form.has_flag; });
    return unflatten(forms, gives_nothing ? Values{} : add_branch(give));
  }

 private:
  Items settled() {
    return closures_[call_.constants(condition_, "the condition")[0] != 0 ? 0 : 1].call({});
  }

  /// Where the sizes differ, the condition picks one. Where one depends on data within its branch,
  /// that runs a first time for the sizes alone.
  Forms common_forms() {
    Forms forms = trials_[0].forms;
    std::vector<Size*> measured;
    std::array<Shape, 2> own;
    for (std::size_t i = 0; i < forms.size(); ++i) {
      for (std::size_t j = 0; j < forms[i].types.size(); ++j) {
        for (int64_t axis = 0; axis < forms[i].types[j].rank(); ++axis) {
          Size& size = forms[i].types[j].shape[axis];
          const Size& other = trials_[1].forms[i].types[j].shape[axis];
          if (trials_[0].is_local(size) || trials_[1].is_local(other)) {
            measured.push_back(&size);
            own[0].push_back(size);
            own[1].push_back(other);
          } else if (size != other) {
            const Size truth = truth_of(builder_, condition_);
            size = max(size * truth, other * (1 - truth));
          }
        }
      }
    }
    if (measured.empty()) return forms;
    const Value sizes = add_branch([&](GraphBuilder& b, const Trial& trial) {
      return Values{b.sizes(own[&trial - trials_.data()], {std::ssize(measured)})};
    })[0];
    auto next = measured.begin();
    for (const Size& size : builder_.read_sizes(sizes, 0)) **next++ = size;
    return forms;
  }

  /// `give` adds the results to a copy of a trial's graph.
  Values add_branch(const std::function<Values(GraphBuilder&, const Trial&)>& give) {
    const auto body_of = [&](std::size_t side) -> BuildBody {
      return [&, side](GraphBuilder& b, const Values& in) {
        Graph finished = trials_[side].graph;
        GraphBuilder finisher(finished);
        finisher.set_name(builder_.name());
        for (const Value result : give(finisher, trials_[side])) finished.add_output("", result);
        const auto middle = in.begin() + std::ssize(closures_[0].operands());
        return inline_graph(b.graph(), finished,
                            side == 0 ? Values(in.begin(), middle) : Values(middle, in.end()));
      };
    };
    return add_if(builder_, condition_, joined({closures_[0].operands(), closures_[1].operands()}),
                  body_of(0), body_of(1));
  }

  GraphBuilder& builder_;
  Call& call_;
  Value condition_;
  std::array<Closure, 2> closures_;
  std::vector<Trial> trials_;
};

Value if_else(GraphBuilder& builder, Call& call) {
  std::size_t position = 0;
  for (const Item& result : Branches(builder, call).run()) call.set_output(position++, result);
  return {};
}

const Family family{{"If", if_else}};

}  // namespace

}  // namespace turnout::onnx
