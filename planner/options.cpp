#include "planner/options.h"

#include "kernels/cache.h"
#include "planner/selection/user_contracts.h"

namespace turnout {

CompileOptions compile_options(const Options& options) {
  options.error_bound();  // refuses a wrong one, even for a graph that needs no kernel
  return {options, load_bindings(options.contracts), false, kernels::Cache::default_folder()};
}

}  // namespace turnout
