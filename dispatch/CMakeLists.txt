add_library(mm_dispatch STATIC model.c)
target_link_libraries(mm_dispatch PUBLIC mm_base)
