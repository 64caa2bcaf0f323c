include(GoogleTest)

set(test_seconds 300)
if(PIPEFIT_SANITIZE)
  set(test_seconds 3000)
endif()

# The GoogleTest program NAME_test, with each of its tests registered with ctest.
function(pipefit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_USES} GTest::gmock_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # GoogleTest's macros are slow to optimise and gain nothing from it.
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT ${test_seconds})
endfunction()

pipefit_test(verify SOURCES partition/verify_test.cpp USES pipefit_verify)
pipefit_test(pack SOURCES partition/pack_test.cpp USES pipefit_partition)
pipefit_test(data
  SOURCES runtime/data/order_test.cpp runtime/data/synthetic_test.cpp runtime/data/text_test.cpp
          runtime/data/idx_test.cpp runtime/data/json_lines_test.cpp
          runtime/data/tensor_files_test.cpp
  USES pipefit_data)
if(PIPEFIT_HAS_IMAGES)
  target_sources(data_test PRIVATE runtime/data/image_folders_test.cpp)
  target_link_libraries(data_test PRIVATE JPEG::JPEG)
endif()
pipefit_test(weights
  SOURCES runtime/checkpoint/checksums_test.cpp runtime/weights/layout_test.cpp
          runtime/weights/reader_test.cpp runtime/weights/writer_test.cpp
  USES pipefit_checkpoint Threads::Threads)
add_subdirectory(runtime)
if(PIPEFIT_HAS_ONEDNN)
  pipefit_test(cpu
    SOURCES kernels/cpu_cases_test.cpp kernels/cpu_matmul_test.cpp kernels/cpu_test.cpp
            kernels/cpu_winograd_test.cpp
    USES pipefit_cases hwy::hwy OpenMP::OpenMP_CXX)
  add_test(NAME cpu.CpuMatmul.OnAvx2 COMMAND cpu_test --gtest_filter=CpuMatmul.*)
  set_tests_properties(cpu.CpuMatmul.OnAvx2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
endif()
pipefit_test(kernels
  SOURCES kernels/cases_test.cpp kernels/checker_test.cpp kernels/interpreter_test.cpp
          kernels/reference_test.cpp
  USES pipefit_cases)
pipefit_test(ir
  SOURCES ir/dim_test.cpp ir/dropout_test.cpp ir/graph_test.cpp ir/initializer_test.cpp
          ir/half_test.cpp ir/image_test.cpp
          ir/optimizer_test.cpp ir/size_space_test.cpp
          ir/training_graph_test.cpp ir/units_test.cpp ir/view_test.cpp
  USES pipefit_cases)
pipefit_test(models SOURCES models/builtin_test.cpp models/evaluation_test.cpp
             USES pipefit_models pipefit_kernels)
pipefit_test(math SOURCES ir/math_test.cpp ir/works_along_test.cpp USES pipefit_cases)
add_subdirectory(support)
pipefit_test(flow
  SOURCES ir/batch_flow_test.cpp ir/cut_batch.cpp ir/file/dim_text_test.cpp ir/loss_test.cpp
          ir/sizes_test.cpp
  USES pipefit_kernels)
pipefit_test(tiles SOURCES ir/training/tiles_test.cpp
             USES pipefit_kernels pipefit_models pipefit_test_support)
pipefit_test(graph_file SOURCES ir/file/bad_file_test.cpp ir/file/graph_file_test.cpp
             USES pipefit_cases pipefit_models pipefit_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(graph_file_test PRIVATE
  PIPEFIT_FIRST_GRAPH="${CMAKE_CURRENT_SOURCE_DIR}/ir/file/version1/graph.json")
pipefit_test(partition
             SOURCES partition/captured_test.cpp partition/planner_test.cpp
                     partition/report/report_test.cpp partition/schedule_test.cpp
                     partition/simplify_test.cpp
             USES pipefit_models pipefit_test_support)
pipefit_test(hardware SOURCES partition/hardware_test.cpp partition/search/placements_test.cpp
             USES pipefit_models pipefit_test_support)
pipefit_test(search SOURCES partition/search/exhaustive.cpp partition/search/quality_test.cpp
             USES pipefit_models pipefit_test_support)
# The linker would give the planner this program's unoptimised copies of their templates.
target_compile_options(search_test PRIVATE -O2)
pipefit_test(plan_file SOURCES partition/file/cluster_file_test.cpp partition/file/plan_file_test.cpp
             USES pipefit_models pipefit_test_support)
target_compile_definitions(plan_file_test PRIVATE
  PIPEFIT_FIRST_FILES="${CMAKE_CURRENT_SOURCE_DIR}/partition/file/version1")
add_subdirectory(launch)
pipefit_test(api SOURCES api/api_test.cpp USES pipefit::pipefit pipefit_settings)
add_subdirectory(fuzz)
if(PIPEFIT_HAS_CUDA AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_subdirectory(emulator)
  add_subdirectory(runtime/cuda)
else()
  message(STATUS "SKIPPED: the tests on the emulated GPU, which need the CUDA toolkit and x86-64")
endif()
