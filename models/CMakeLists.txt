pipefit_library(models
  SOURCES builtin.cpp classifier.cpp distillation.cpp gpt.cpp layers.cpp lenet.cpp replay.cpp
          resnet.cpp seq2seq.cpp settings.cpp unet.cpp
  USES pipefit_ir)
