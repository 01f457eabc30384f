# Adds the risk grid to Nav2's local costmap. Merge these lines into your Nav2 parameters.
local_costmap:
  local_costmap:
    ros__parameters:
      # Put risk_layer after your own obstacle layers, and before inflation.
      plugins: [obstacle_layer, risk_layer, inflation_layer]
      # Only in a rolling window does the layer follow the grid's frame, and leave the size alone.
      rolling_window: true
      # Each cell takes the greater of its cost and ours, so cost is never lowered.
      use_maximum: true
      # Our unknown cells then add nothing. If true, their 255 would overwrite lethal cells.
      track_unknown_space: false
      # Cost rises with probability, and is lethal from 70%.
      trinary_costmap: false
      lethal_cost_threshold: 70
      risk_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /risk_grid
        map_subscribe_transient_local: false
