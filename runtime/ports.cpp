#include "runtime/ports.h"

#include "base/error.h"
#include "runtime/exchange.h"

namespace turnout::runtime {

Ports::Ports(std::string_view role, std::span<const Port> ports,
             const std::function<bool(std::size_t)>& is_state)
    : role_(role) {
  const auto keep = [&](const std::string& text) { return texts_.emplace_back(text).c_str(); };
  for (const Port& port : ports) {
    Entry& entry = entries_.emplace_back();
    for (const Size& size : port.type.shape) {
      const Symbol* symbol = size.as_symbol();
      entry.shape.push_back(size.is_constant() ? size.value() : -1);
      entry.size_names.push_back(size.is_constant() ? nullptr
                                                    : keep(symbol ? symbol->name : size.text()));
    }
    entry.port = {.name = keep(port.name),
                  .dtype = with_context(fmt::format("{} '{}'", role, port.name),
                                        [&] { return to_dlpack(port.type.dtype); }),
                  .ndim = static_cast<int32_t>(entry.shape.size()),
                  .shape = entry.shape.data(),
                  .size_names = entry.size_names.data(),
                  .is_state = is_state(entries_.size() - 1)};
  }
}

const turnout_port& Ports::at(std::size_t position) const {
  if (position >= size())
    fail(ErrorCode::out_of_range, "there is no {} {}; the plan has {}", role_, position, size());
  return entries_[position].port;
}

std::size_t Ports::find(std::string_view name) const {
  std::string known;
  for (std::size_t position = 0; position < size(); ++position) {
    if (name == at(position).name) return position;
    known += fmt::format("{}'{}'", position == 0 ? "" : ", ", at(position).name);
  }
  fail(ErrorCode::invalid_argument, "the plan has no {0} '{1}'; its {0}s are [{2}]", role_, name,
       known);
}

void Ports::expect_count(std::size_t count) const {
  if (count != size())
    fail(ErrorCode::invalid_argument, "{}_count is {}, but the plan has {}", role_, count, size());
}

}  // namespace turnout::runtime
