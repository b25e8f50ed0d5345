#include "lazy/inputs.h"

#include "lazy/residence.h"

namespace turnout::lazy {

void Inputs::add_array(DeviceArray value, bool may_be_batch, uint64_t symbolic_axes) {
  const Extents& extents = arrays.emplace_back(std::move(value)).array.extents();
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Guess guess = may_be_batch && axis == 0 ? Guess::may_vary : Guess::fixed;
    guesses.push_back((symbolic_axes >> axis & 1) != 0 ? Guess::will_vary : guess);
    sizes.push_back(extents[axis]);
  }
}

void Inputs::add_leaf(DeviceArray value, const Device* device, uint64_t symbolic_axes) {
  sources.emplace_back(arrays.size(), -1);
  if (value.device && value.device != device) value = {download(value)};
  add_array(std::move(value), true, symbolic_axes);
}

void Inputs::add_leaves(const Tensors& leaves, const Device* device, const ValueOf& value) {
  constexpr int unpacked = -1;
  for (const Tensor& leaf : leaves) {
    if (leaf.state()->number) {
      sources.emplace_back(unpacked, 0);
    } else {
      add_leaf(value(leaf), device, leaf.state()->symbolic_axes);
    }
  }
  for (std::size_t first = 0; first < leaves.size(); ++first) {
    if (sources[first].first != unpacked) continue;
    const DType dtype = leaves[first].dtype();
    const int array = static_cast<int>(arrays.size());
    int64_t count = 0;
    for (std::size_t i = first; i < leaves.size(); ++i) {
      if (sources[i].first == unpacked && leaves[i].dtype() == dtype) sources[i] = {array, count++};
    }
    Array packed(dtype, {count});
    for (std::size_t i = first; i < leaves.size(); ++i) {
      if (sources[i].first == array) write_number(*leaves[i].state(), packed, sources[i].second);
    }
    add_array({std::move(packed)}, false, 0);
  }
}

void Inputs::add_integers(Sizes integers) {
  first_integer = sizes.size();
  for (const Size& integer : integers) {
    const bool is_negative = integer.value() < 0;
    const int64_t raised = ((is_negative ? -integer : integer) + smallest_symbol).value();
    sizes.insert(sizes.end(),
                 {is_negative ? smallest_symbol : raised, is_negative ? raised : smallest_symbol});
  }
  guesses.resize(sizes.size(), Guess::integer_argument);
}

void Inputs::add_integer_arrays(const Pattern& pattern, std::vector<DeviceArray>& passed) const {
  for (std::size_t i = first_integer; i < sizes.size(); ++i) {
    if (pattern[i] < 0) passed.push_back({Array(DType::u8, {0, sizes[i]})});
  }
}

void Inputs::clear() {
  arrays.clear();
  sources.clear();
  sizes.clear();
  guesses.clear();
}

}  // namespace turnout::lazy
