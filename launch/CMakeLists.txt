pipefit_library(launch
  SOURCES
    calibration/calibrate.cpp
    calibration/costs.cpp
    calibration/measure.cpp
    checkpoint/checkpoint.cpp
    checkpoint/run_folder.cpp
    checkpoint/tensors.cpp
    commands/bench_command.cpp
    commands/eval_command.cpp
    commands/plan_command.cpp
    commands/progress.cpp
    commands/simulate_command.cpp
    commands/train_command.cpp
    commands/training_loop.cpp
    divergence.cpp
    doctor/checks.cpp
    doctor/doctor_command.cpp
    evaluation.cpp
    feed.cpp
    files/distilled_files.cpp
    files/model_folder.cpp
    files/model_saving.cpp
    files/report_file.cpp
    files/run_paths.cpp
    files/text_file.cpp
    files/trace.cpp
    host.cpp
    job/devices.cpp
    job/gpus.cpp
    job/job_facts.cpp
    job/job_options.cpp
    job/parameters.cpp
    job/request.cpp
    output.cpp
    rank_run.cpp
    ranks.cpp
    station.cpp
    stop_signals.cpp
    trainer.cpp
    versions.cpp
  USES pipefit_partition pipefit_cases pipefit_runtime pipefit_data pipefit_checkpoint
       pipefit_models)

add_subdirectory(session)

# The Python package and the C++ library read their settings with this too.
pipefit_library(flags
  SOURCES cli/command_line.cpp cli/data_flags.cpp cli/distillation_flags.cpp
          cli/job_flag_groups.cpp cli/settings.cpp
  USES pipefit_launch CLI11::CLI11)

add_executable(pipefit cli/main.cpp)
target_compile_definitions(pipefit_launch PUBLIC PIPEFIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(pipefit PRIVATE pipefit_flags)
pipefit_needs_modules(pipefit)
if(PIPEFIT_HAS_ONEDNN AND NOT PIPEFIT_SANITIZE)
  target_sources(pipefit PRIVATE cli/spin_limit.cpp)
endif()
