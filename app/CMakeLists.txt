add_subdirectory(inputs)
