# The test builds this as a user would. Here it only gets flags, for clang-tidy.
add_library(llm_client OBJECT EXCLUDE_FROM_ALL client.c)
target_link_libraries(llm_client PRIVATE heddle_llm)
