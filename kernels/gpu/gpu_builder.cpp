#include "kernels/gpu/gpu_builder.h"

#include <algorithm>

#include "backends/abi.h"
#include "kernels/arithmetic.h"
#include "kernels/scalar.h"

namespace turnout::kernels {

namespace {

/// What a kernel's indices count up to. Windows and broadcasts may be far larger than any of it.
Shape index_ranges(const Request& request) {
  const Graph& body = request.body;
  Shape ranges;
  for (const OperandLayout& layout : request.layouts) ranges.push_back(layout.extent);
  const auto parts_of = [](const TensorType& type) {
    return element_count(type.shape) * (is_pair(type.dtype) ? 2 : 1);
  };
  for (const Port& output : body.output_ports()) ranges.push_back(parts_of(output.type));
  const Node* product = find_contraction(body);
  for (const Node* member : members_of(body)) {
    const Node& node = *member;
    if (product && member == &body.node(product->inputs[1])) continue;  // its layout tells
    if (node.op == Op::reduce) {
      Size& row = ranges.emplace_back(1);
      for (const int64_t axis : node.axes()) row *= body.type(node.inputs[0]).shape[axis];
    } else if (!is_scalar(node.op) && (!is_view(node.op) || node.op == Op::reshape)) {
      ranges.push_back(parts_of(node.type()));
    }
  }
  return ranges;
}

}  // namespace

Launch GpuBuilder::finish(const Size& tasks, int group_size, const Size& work,
                          const std::function<void(const Register&, const Register&)>& body) {
  Register task = group_number();
  if (member_) task = task - member_->first_task;
  if_then(task < size(tasks), [&] { body(task, thread()); });
  const int parameters = member_ ? 2 : static_cast<int>(arguments().size());
  check_limits(group_size, parameters);
  return {.source = frame(parameters, group_size),
          .arguments = arguments(),
          .tasks = tasks,
          .group_size = group_size,
          .work = work,
          .traits = traits()};
}

void GpuBuilder::check_limits(int group_size, int parameters) {
  const auto expect = [](int64_t needed, int64_t limit, std::string_view what) {
    if (needed > limit)
      fail(ErrorCode::unsupported, "its kernel needs {} {}, and the device has {}", needed, what,
           limit);
  };
  expect(group_size, most_threads(target_), "threads in a group");
  expect(shared_bytes(), allowance().shared_bytes, "bytes of shared memory");
  expect(parameters, allowance().parameters, "parameters");
  const BackendDescriptor& backend = target_.descriptor();
  if (backend.has_optional_groups && (group_size > 128 || shared_bytes() > backend.shared_bytes))
    routine_.features.insert(group_size > 256 ? "large_groups" : "medium_groups");
}

int64_t GpuBuilder::shared_bytes() const {
  int64_t bytes = 0;
  for (const SharedArray& array : shared_) bytes += round_up(array.bytes(), 32).value();
  return bytes;
}

Register GpuBuilder::group_number() {
  const auto read = [&](Coordinate which) { return convert(coordinate(which), index_type()); };
  const Register row_start = read(Coordinate::group_y) * read(Coordinate::grid_width);
  return row_start + read(Coordinate::group_x);
}

void GpuBuilder::find_member_of_batch() {
  const Pointer table{to_address(parameter(0)), DType::i64};
  const Register last = convert(parameter(1), index_type()) - 1;
  const auto entry = [&](const Register& member, int field) {
    return load_invariant(offset(table, member * 2 + field));
  };
  const auto first_task = [&](const Register& member) {
    return convert(entry(member, 0), index_type());
  };
  Register member = index(0);
  for (int distance = abi::most_batch_members / 2; distance > 0; distance /= 2) {
    const Register further = minimum(member + distance, last);
    member = select(first_task(further) <= group_number(), further, member);
  }
  member_ = {first_task(member), {to_address(entry(member, 1)), DType::i64}};
}

Register GpuBuilder::argument(int position) {
  return member_ ? load_invariant(offset(member_->arguments, index(position)))
                 : parameter(position);
}

SharedArray GpuBuilder::allocate_shared(Type element, int64_t count) {
  return shared_.emplace_back(SharedArray{fmt::format("shared{}", shared_.size()), element, count});
}

Registers GpuBuilder::across_team(const Combine& combine, Registers values, int team,
                                  int group_size) {
  int done = 1;  // the threads that already agree
  for (; done < std::min(team, 32); done *= 2) {
    Registers others;
    for (const Register& value : values) {
      if (const std::optional<Register> other = exchange(value, done)) others.push_back(*other);
    }
    if (others.empty()) break;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = combine(values[i], others[i]);
  }
  while (done < team) {
    const int count = std::min(team / done, 16);
    while (team_arrays_.size() < values.size())
      team_arrays_.push_back(allocate_shared({DType::f32}, group_size));
    for (std::size_t i = 0; i < values.size(); ++i)
      store_shared(team_arrays_[i], thread(), values[i]);
    barrier();
    const Register first = thread() & index(~((count - 1) * done));
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = load_shared(team_arrays_[i], first);
      for (int other = 1; other < count; ++other)
        values[i] = combine(values[i], load_shared(team_arrays_[i], first + (other * done)));
    }
    barrier();
    done *= count;
  }
  return values;
}

Register GpuBuilder::pack_halves(const Register& low, const Register& high, DType dtype) {
  const auto bits = [&](const Register& x) {
    return convert(bitcast(to_storage(x, dtype), DType::u16), DType::u32);
  };
  const Register first = bits(low);
  return first | (bits(high) << 16);
}

bool exceeds_narrow_indices(const Request& request) {
  return std::ranges::any_of(index_ranges(request), [&](const Size& count) {
    const Interval bounds = count.bounds();
    return (bounds.high == Interval::unbounded ? std::max<int64_t>(bounds.low, 1) : bounds.high) >
           request.target.limits.max_narrow_index;
  });
}

std::unique_ptr<GpuBuilder> make_gpu_builder(const Request& request, Routine& routine) {
  const int64_t limit = request.target.limits.max_narrow_index;
  const Shape counts = request.has_far_addresses ? Shape{} : index_ranges(request);
  const bool wide = !request.has_far_addresses && exceeds_narrow_indices(request);
  if (wide && !request.target.has("wide_index")) {
    fail(ErrorCode::unsupported,
         "its sizes may exceed {} elements, the most that this driver indexes rightly", limit);
  }
  if (wide) routine.features.insert("wide_index");
  for (const Size& count : counts) {
    if (wide || provably_at_most(count, limit)) continue;
    routine.requirements.push_back(
        {max(count, limit) - limit,
         "{} elements are too many for 32-bit indices; give the input sizes upper bounds",
         {count}});
  }
  const DType index_type = wide ? DType::i64 : DType::i32;
#define MAKER(name) make_##name##_builder,
  constexpr std::array makers = {TURNOUT_GPU_BACKENDS(MAKER)};
  std::unique_ptr<GpuBuilder> builder = makers.at(static_cast<std::size_t>(request.target.backend) -
                                                  1)(request.target, index_type, routine);
  if (request.has_far_addresses) builder->widen_addresses(limit);
  if (request.batched) builder->find_member_of_batch();
  return builder;
}

void limit_loop_passes(const Target& target, const Size& passes, Routine& routine) {
  if (const int64_t limit = target.limits.max_loop_passes; limit != 0) {
    routine.requirements.push_back(
        {max(passes, limit) - limit,
         "a reduction takes {} loop passes, and this driver stops after {}",
         {passes, limit}});
  }
}

}  // namespace turnout::kernels
