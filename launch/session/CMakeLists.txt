pipefit_library(session
  SOURCES crew.cpp planning.cpp processes.cpp session.cpp team.cpp tensor_batch.cpp
  USES pipefit_launch)
