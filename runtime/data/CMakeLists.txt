pipefit_library(data
  SOURCES
    binary.cpp
    gzip.cpp
    image/folders.cpp
    image/idx.cpp
    image/labelled.cpp
    image/resize.cpp
    json_lines.cpp
    json_record.cpp
    listing.cpp
    open.cpp
    order.cpp
    record.cpp
    roles.cpp
    schema.cpp
    synthetic.cpp
    tensor_files.cpp
    text.cpp
    text_files.cpp
  USES pipefit_reader Threads::Threads ZLIB::ZLIB)

if(PIPEFIT_HAS_IMAGES)
  target_sources(pipefit_data PRIVATE image/codecs.cpp image/jpeg.cpp image/png.cpp)
  target_include_directories(pipefit_data SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
  target_link_libraries(pipefit_data PRIVATE JPEG::JPEG PNG::PNG ${EXIF_LIBRARY})
else()
  target_sources(pipefit_data PRIVATE image/no_codecs.cpp)
endif()
