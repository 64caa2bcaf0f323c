pipefit_library(fuzz_targets SOURCES targets.cpp USES pipefit_flags)
# With fuzzer.cpp, so that every build compiles it.
pipefit_test(fuzz SOURCES fuzzer.cpp seeded_test.cpp USES pipefit_fuzz_targets)
target_compile_definitions(fuzz_test PRIVATE PIPEFIT_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")

if(PIPEFIT_SANITIZE MATCHES "fuzzer")
  add_executable(fuzzer fuzzer.cpp)
  target_link_libraries(fuzzer PRIVATE pipefit_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  target_compile_options(pipefit_fuzz_targets PRIVATE -O0)
endif()
