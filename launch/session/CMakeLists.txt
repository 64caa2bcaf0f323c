pipefit_library(session
  SOURCES crew.cpp processes.cpp session.cpp team.cpp tensor_batch.cpp
  USES pipefit_launch)
