// Tree ensembles, in the spelling of opset 5 and in the two before it.
#include <cmath>
#include <map>
#include <set>

#include "formats/onnx/classical/forest.h"
#include "formats/onnx/classical/scores.h"
#include "turnout/type_info.h"

namespace turnout::onnx {
namespace {

using Child = Forest::Child;

/// A list with an entry for each of `count` nodes or votes.
template <typename List>
List of_length(List list, std::size_t count, std::string_view name) {
  expect(list.size() == count, "'{}' has {} entries, expected {}", name, list.size(), count);
  return list;
}

Extents integers_of(Call& call, const std::string& name, std::size_t count) {
  return of_length(call.integers(name), count, name);
}

Extents missing_flags(Call& call, std::size_t count) {
  constexpr std::string_view name = "nodes_missing_value_tracks_true";
  const Extents given = call.integers(name, Extents{});
  return given.empty() ? Extents(count) : of_length(given, count, name);
}

struct Ensemble {
  Forest forest;
  std::vector<Forest::Vote> votes;
};

/// The older spelling, whose nodes are numbered within their trees. `role` begins the names of the
/// attributes that list the votes.
Ensemble read_ensemble(Call& call, const std::string& role) {
  constexpr std::array tests = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  call.ignore("nodes_hitrates");
  call.ignore("nodes_hitrates_as_tensor");
  const std::vector<std::string_view> modes = call.texts("nodes_modes");
  const std::size_t count = modes.size();
  const Extents trees = integers_of(call, "nodes_treeids", count);
  const Extents nodes = integers_of(call, "nodes_nodeids", count);
  std::map<std::pair<int64_t, int64_t>, Child> children;
  std::vector<Child> roots;
  int64_t leaves = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Child child = modes[i] == "LEAF" ? ~leaves++ : std::ssize(children) - leaves;
    expect(children.emplace(std::pair(trees[i], nodes[i]), child).second,
           "tree {} has two nodes numbered {}", trees[i], nodes[i]);
    if (i == 0 || trees[i] != trees[i - 1]) roots.push_back(child);
  }
  expect(std::set(trees.begin(), trees.end()).size() == roots.size(),
         "the nodes of a tree do not stand together");
  const auto child_at = [&](int64_t tree, int64_t node) {
    const auto found = children.find({tree, node});
    expect(found != children.end(), "tree {} has no node {}", tree, node);
    return found->second;
  };

  const Extents features = integers_of(call, "nodes_featureids", count);
  const Extents yes = integers_of(call, "nodes_truenodeids", count);
  const Extents no = integers_of(call, "nodes_falsenodeids", count);
  const Extents missing = missing_flags(call, count);
  const auto values = of_length(numbers_of(call, "nodes_values"), count, "nodes_values");
  std::vector<Forest::Branch> branches;
  for (std::size_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    const auto test = std::ranges::find(tests, modes[i]) - tests.begin();
    expect(test < std::ssize(tests), "a node cannot have the mode '{}'", modes[i]);
    branches.push_back({static_cast<Forest::Test>(test),
                        features[i],
                        {values[i]},
                        missing[i] != 0,
                        child_at(trees[i], yes[i]),
                        child_at(trees[i], no[i])});
  }

  const std::vector<double> weights = numbers_of(call, role + "_weights");
  const Extents voting_trees = integers_of(call, role + "_treeids", weights.size());
  const Extents voters = integers_of(call, role + "_nodeids", weights.size());
  const Extents targets = integers_of(call, role + "_ids", weights.size());
  Ensemble ensemble{{branches, roots, leaves}};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (const Child voter = child_at(voting_trees[i], voters[i]); voter < 0)
      ensemble.votes.push_back({~voter, targets[i], weights[i]});
  }
  return ensemble;
}

Tensor with_base(Call& call, const Tensor& scores) {
  const std::vector<double> base = numbers_of(call, "base_values");
  if (base.empty()) return scores;
  return scores + with_shape(table_of(base, 1, scores.dtype(), "base_values"),
                             {1, scores.extent(1)}, "base_values");
}

Tensor regressor(Call& call) {
  const auto [forest, votes] = read_ensemble(call, "target");
  const std::string_view name = call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  constexpr std::array names = {"AVERAGE", "SUM", "MIN", "MAX"};
  const auto aggregate =
      static_cast<Forest::Aggregate>(std::ranges::find(names, name) - names.begin());
  const Tensor scores =
      forest.scores(samples_of(call), votes, call.integer("n_targets"), aggregate);
  return astype(transformed(with_base(call, scores), transform_of(call)), DType::f32);
}

/// Equal votes from different trees may round to different sums, and are still a tie.
Tensor first_of_the_best(const Tensor& scores) {
  const Tensor best = reduce(Op::maximum, scores, {1}, true);
  const Tensor ties = best - scores <= abs(best) * (16 * finfo(scores.dtype()).eps);
  return argmax(where(ties & isfinite(best), best, scores), 1);
}

Tensor classifier(Call& call) {
  auto [forest, votes] = read_ensemble(call, "class");
  const Extents labels = labels_of(call, "classlabels_int64s");
  const Transform transform = transform_of(call);
  const bool has_one_score =
      labels.size() == 2 && std::ranges::all_of(votes, [&](const Forest::Vote& vote) {
        return vote.target == votes[0].target;
      });
  for (Forest::Vote& vote : votes) vote.target = has_one_score ? 0 : vote.target;
  const int64_t targets = has_one_score ? 1 : std::ssize(labels);
  const Tensor scores =
      with_base(call, forest.scores(samples_of(call), votes, targets, Forest::Aggregate::sum));
  if (!has_one_score)
    return classified(call, labels, first_of_the_best(scores), transformed(scores, transform));
  // That score is for the second class: its probability if no vote is negative, or else a margin.
  if (transform != Transform::none && transform != Transform::logistic)
    fail(ErrorCode::unsupported, "ONNX does not say how one score for two classes is transformed");
  const bool is_probability =
      transform == Transform::none &&
      std::ranges::all_of(votes, [](const Forest::Vote& vote) { return vote.weight >= 0; });
  const Tensor both = concat({is_probability ? 1 - scores : -scores, scores}, 1);
  return classified(call, labels, picked(scores, 1, 0) > (is_probability ? 0.5 : 0.0),
                    transformed(both, transform));
}

std::vector<Forest::Branch> read_branches(Call& call) {
  const std::vector<double> modes = elements_of(call, "nodes_modes");
  const std::size_t count = modes.size();
  const auto children = [&](const std::string& side) {
    Extents ids = integers_of(call, "nodes_" + side + "nodeids", count);
    const Extents are_leaves = integers_of(call, "nodes_" + side + "leafs", count);
    for (std::size_t i = 0; i < count; ++i) {
      expect(ids[i] >= 0, "a node cannot have the child {}", ids[i]);
      if (are_leaves[i] != 0) ids[i] = ~ids[i];
    }
    return ids;
  };
  const Extents yes = children("true");
  const Extents no = children("false");
  const Extents features = integers_of(call, "nodes_featureids", count);
  const Extents missing = missing_flags(call, count);
  const auto splits = of_length(elements_of(call, "nodes_splits"), count, "nodes_splits");
  // The sets follow one another, and each ends in a NaN.
  std::vector<double> members;
  if (call.has("membership_values")) members = elements_of(call, "membership_values");
  auto next = members.begin();
  std::vector<Forest::Branch> branches;
  for (std::size_t i = 0; i < count; ++i) {
    expect(modes[i] >= 0 && modes[i] <= static_cast<int>(Forest::Test::member),
           "a node cannot have the mode {}", modes[i]);
    const auto test = static_cast<Forest::Test>(static_cast<int>(modes[i]));
    branches.push_back({test, features[i], {splits[i]}, missing[i] != 0, yes[i], no[i]});
    if (test != Forest::Test::member) continue;
    const auto end = std::find_if(next, members.end(), [](double x) { return std::isnan(x); });
    expect(end != members.end(), "membership_values has too few sets");
    branches.back().values.assign(std::exchange(next, end + 1), end);
  }
  return branches;
}

Tensor ensemble(Call& call) {
  call.ignore("nodes_hitrates");
  const std::vector<double> weights = elements_of(call, "leaf_weights");
  const Extents targets = integers_of(call, "leaf_targetids", weights.size());
  std::vector<Forest::Vote> votes;
  for (const double weight : weights)
    votes.push_back({std::ssize(votes), targets[votes.size()], weight});
  const Extents roots = call.integers("tree_roots");
  expect(!roots.empty() && std::ranges::min(roots) >= 0, "tree_roots is empty or negative");
  const int64_t aggregate = call.integer("aggregate_function", 1);
  const int64_t transform = call.integer("post_transform", 0);
  expect(aggregate >= 0 && aggregate <= static_cast<int>(Forest::Aggregate::maximum) &&
             transform >= 0 && transform <= static_cast<int>(Transform::probit),
         "aggregate_function or post_transform is unknown");
  const Tensor scores = Forest(read_branches(call), roots, std::ssize(votes))
                            .scores(samples_of(call), votes, call.integer("n_targets"),
                                    static_cast<Forest::Aggregate>(aggregate));
  return astype(transformed(scores, static_cast<Transform>(transform)), call.tensor(0).dtype());
}

const Family family{
    {"ai.onnx.ml.TreeEnsemble", ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", regressor},
};

}  // namespace

}  // namespace turnout::onnx
