foreach(topic checkpoints expert_map generate models routing safetensors)
    mm_add_test(inputs_${topic} SOURCES ${topic}.c LIBRARIES mm_inputs mm_reference LABELS inputs)
endforeach()
mm_add_test(inputs_published SOURCES published.c LIBRARIES mm_inputs LABELS inputs)
