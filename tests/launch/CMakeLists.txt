pipefit_test(launch SOURCES checkpoint_test.cpp devices_test.cpp gpus_test.cpp model_folder_test.cpp
                     progress_test.cpp ranks_test.cpp trainer_test.cpp
             USES pipefit_flags pipefit_test_runs)
pipefit_test(feed SOURCES feed_test.cpp USES pipefit_launch)

# The sanitizers have a malloc of their own.
if(NOT PIPEFIT_SANITIZE)
  pipefit_test(allocation SOURCES allocation_test.cpp USES pipefit_launch pipefit_test_support)
endif()
