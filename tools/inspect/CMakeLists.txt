file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(turnout_cli PRIVATE ${sources})

# The page's files become the constants page_html, page_style and page_script.
set(page_html page.html)
set(page_style page.css)
set(page_script elements.js model.js folding.js layout.js graph.js details.js search.js chart.js
                arena.js profile.js main.js)
foreach(constant page_html page_style page_script)
  string(APPEND page "constexpr std::string_view ${constant} = \"\"\n")
  foreach(file IN LISTS ${constant})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
    file(READ page/${file} text)
    string(APPEND page "R\"page(${text})page\"\n")
  endforeach()
  string(APPEND page ";\n")
endforeach()
file(CONFIGURE OUTPUT embedded_page.inc CONTENT "@page@" @ONLY)
target_include_directories(turnout_cli SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
