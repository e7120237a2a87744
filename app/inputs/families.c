#include "app/inputs/families.h"

#include <string.h>
#include <strings.h>

static const struct mm_family families[] = {
    {{"mixtral", "granitemoe", "qwen3_vl_moe"}, .normalize = true},
    {{"qwen3_moe", "olmoe"}, .reads_normalize = true},
    {{"qwen2_moe"}, .reads_normalize = true, .shared_gate = true},
    {{"qwen3_next"}, .normalize = true, .reads_normalize = true, .shared_gate = true},
    {{"qwen3_5_moe"}, .normalize = true, .shared_gate = true},
    {{"deepseek_v2"}, .normalize = false},
    {{"deepseek_v3", "deepseek_v32", "kimi_k2", "glm4_moe", "glm4_moe_lite", "glm4v_moe",
      "glm_moe_dsa"},
     .scoring = MM_SCORING_SIGMOID,
     .normalize = true,
     .reads_normalize = true},
    {{"minimax_m2"}, .scoring = MM_SCORING_SIGMOID, .normalize = true},
    {{"gpt_oss"}, .normalize = true, .difference = "clamps its SwiGLU and adds biases"},
    {{"llama4"},
     .scoring = MM_SCORING_SIGMOID,
     .shared_experts = 1,
     .difference = "weights an expert's input rather than its output"},
    {{"phimoe"}, .difference = "routes by SparseMixer rather than by a plain softmax"},
    {{"deepseek_v4"},
     .scoring = MM_SCORING_SIGMOID,
     .normalize = true,
     .reads_normalize = true,
     .difference = "routes by hash or by the root of softplus, and clamps its SwiGLU"},
};

static bool names(const char *model_type, const char *known)
{
    const size_t length = strlen(known);
    return strncasecmp(model_type, known, length) == 0 &&
           (model_type[length] == '\0' || strcasecmp(&model_type[length], "_text") == 0);
}

const struct mm_family *mm_family_find(const char *model_type)
{
    for (size_t row = 0; row < MM_LENGTH(families); row++)
        for (const char *const *known = families[row].model_types; *known; known++)
            if (names(model_type, *known))
                return &families[row];
    return NULL;
}
