file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(turnout_cli PRIVATE ${sources})
