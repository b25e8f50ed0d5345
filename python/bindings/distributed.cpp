#include "backends/distributed/communicator.h"
#include "lazy/ranks.h"
#include "python/bindings/bindings.h"

namespace turnout::python {

void bind_distributed(nb::module_& module) {
  using distributed::Reduction;
  using distributed::World;
  nb::enum_<Reduction>(module, "_Reduction")
      .value("sum", Reduction::sum)
      .value("mean", Reduction::mean)
      .value("min", Reduction::min)
      .value("max", Reduction::max);
  nb::class_<World>(module, "_World")
      .def_ro("rank", &World::rank)
      .def_ro("size", &World::size)
      .def_prop_ro("latency_seconds", [](const World& world) { return world.link.latency_seconds; })
      .def_prop_ro("bytes_per_second",
                   [](const World& world) { return world.link.bytes_per_second; })
      .def("all_reduce",
           nb::overload_cast<const Tensors&, Reduction>(&World::all_reduce, nb::const_),
           WithoutGil())
      .def("all_gather", &World::all_gather, WithoutGil())
      .def("reduce_scatter", &World::reduce_scatter, WithoutGil())
      .def("all_to_all", &World::all_to_all, WithoutGil())
      .def("broadcast", &World::broadcast, WithoutGil())
      .def("barrier", &World::barrier, WithoutGil())
      .def("shard", &World::shard, WithoutGil())
      .def("gather", &World::gather, WithoutGil())
      .def("local", &World::local, "x"_a, "axis"_a.none(), WithoutGil())
      .def("assemble", &World::assemble, "part"_a, "axis"_a, "length"_a.none(), WithoutGil())
      .def("sharded_axis", &World::sharded_axis);
  module.def("_init_world", &distributed::init, "timeout"_a.none(), WithoutGil());

  module.def(
      "_share_text",
      [](const std::string& purpose, const std::string& text) {
        Communicator* const job = Communicator::current();
        return job ? job->share(purpose, text) : std::vector{text};
      },
      WithoutGil());
  module.def(
      "_leave_if_guest",
      [](int status) {
        if (Communicator* job = Communicator::current(); job && job->is_guest()) job->leave(status);
      },
      WithoutGil());
  module.def("_chunk_of",
             [](const Tensor& x) { return lazy::is_sharded(x) ? x.state()->sharding->chunk : 0; });
  module.def(
      "_assembled",
      [](const Tensor& part, int64_t axis, int64_t length, int64_t chunk) {
        return lazy::has_ranks() ? lazy::reshard(part, op::Becomes::assembled, axis, length, chunk)
                                 : part;
      },
      WithoutGil());
}

}  // namespace turnout::python
