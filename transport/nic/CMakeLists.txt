target_sources(mm_transport PRIVATE
    choose.c gdrcopy.c gpudirect.c probe.c
    ladder/ladder.c ladder/loopback.c
    mlx5/arena.c mlx5/commands.c mlx5/dc.c mlx5/devx_route.c mlx5/mlx5.c mlx5/verbs_route.c
    verbs/devices.c verbs/endpoint.c verbs/pin.c verbs/states.c verbs/verbs.c)
target_link_libraries(mm_transport PRIVATE PkgConfig::verbs ${CMAKE_DL_LIBS})
if(MM_WITH_CUDA)
    target_sources(mm_transport PRIVATE ladder/contact.cu)
endif()
