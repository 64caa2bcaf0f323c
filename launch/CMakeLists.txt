pipefit_library(launch
  SOURCES
    bench_command.cpp
    calibration/calibrate.cpp
    calibration/costs.cpp
    calibration/measure.cpp
    checkpoint/checkpoint.cpp
    checkpoint/run_folder.cpp
    checkpoint/tensors.cpp
    devices.cpp
    distilled_files.cpp
    divergence.cpp
    doctor/checks.cpp
    doctor/doctor_command.cpp
    evaluation.cpp
    feed.cpp
    eval_command.cpp
    gpus.cpp
    host.cpp
    job_facts.cpp
    job_options.cpp
    model_folder.cpp
    model_saving.cpp
    output.cpp
    parameters.cpp
    plan_command.cpp
    progress.cpp
    rank_run.cpp
    ranks.cpp
    report_file.cpp
    request.cpp
    run_paths.cpp
    simulate_command.cpp
    station.cpp
    stop_signals.cpp
    text_file.cpp
    trace.cpp
    train_command.cpp
    trainer.cpp
    training_loop.cpp
  USES pipefit_partition pipefit_cases pipefit_runtime pipefit_data pipefit_checkpoint
       pipefit_models)

add_subdirectory(session)

# The Python package reads its keywords with this too.
pipefit_library(flags SOURCES cli/command_line.cpp cli/data_flags.cpp cli/distillation_flags.cpp
                USES pipefit_launch CLI11::CLI11)

add_executable(pipefit cli/main.cpp)
target_compile_definitions(pipefit_launch PUBLIC PIPEFIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(pipefit PRIVATE pipefit_flags)
if(PIPEFIT_HAS_CUDA)
  add_dependencies(pipefit pipefit_cuda)
endif()
if(PIPEFIT_HAS_ONEDNN AND NOT PIPEFIT_SANITIZE)
  target_sources(pipefit PRIVATE cli/spin_limit.cpp)
endif()
