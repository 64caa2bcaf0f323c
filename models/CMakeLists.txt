pipefit_library(models
  SOURCES builtin.cpp classifier.cpp gpt.cpp layers.cpp lenet.cpp resnet.cpp seq2seq.cpp
          settings.cpp unet.cpp
  USES pipefit_ir)
