#pragma once

#include <turnout/turnout.h>

#include "tests/support/support.h"

namespace turnout::test {

inline std::vector<double> values_of(const Tensor& x) {
  const Array array = x.array();
  std::vector<double> values;
  for (int64_t i = 0; i < array.size(); ++i) values.push_back(array.real(i));
  return values;
}

inline Tensor tensor_of(const std::vector<double>& values, DType dtype = DType::f32) {
  return Tensor(Array::of_reals(dtype, {std::ssize(values)}, values));
}

/// How much `counter` grows during `action`.
inline int64_t counted(int64_t Statistics::* counter, const std::function<void()>& action) {
  const int64_t before = statistics().*counter;
  action();
  return (statistics().*counter) - before;
}

class Lazy : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      release_memory();
      memory_use(GetParam());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::device_unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  static Tensor here(const std::vector<double>& values) { return tensor_of(values).to(GetParam()); }
};

}  // namespace turnout::test
