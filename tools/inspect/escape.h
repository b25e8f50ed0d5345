// A name from a model may hold any bytes.
#pragma once

#include <string>
#include <string_view>

namespace turnout::tools {

/// One line of valid UTF-8 without control characters. Any other byte becomes `\xx`, as in the
/// text form.
std::string printable(std::string_view name);

/// The same for each line of `text`. Tabs stay.
std::string printable_lines(std::string_view text);

}  // namespace turnout::tools
