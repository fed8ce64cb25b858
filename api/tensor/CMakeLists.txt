find_package(nlohmann_json REQUIRED)

heddle_library(heddle_tensor DEPS heddle_flat heddle_session)
file(GLOB internal CONFIGURE_DEPENDS internal/*.cc operations/*.cc)
target_sources(heddle_tensor PRIVATE ${internal})
target_link_libraries(heddle_tensor PRIVATE nlohmann_json::nlohmann_json)
