// Makes a QP on a ConnectX.
#pragma once

#include <infiniband/mlx5dv.h>

namespace freeflow::mlx5 {

// The card puts a small message in its completion, and the provider copies it from there to the
// address in the receive. That address is the program's, and means something else in the router.
// mlx5dv_create_qp(3) warns of this.
inline ibv_qp* CreateQp(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  mlx5dv_qp_init_attr own{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                          .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
  return mlx5dv_create_qp(context, attributes, &own);
}

}  // namespace freeflow::mlx5
