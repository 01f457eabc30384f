# Adds keep_out to Nav2's local costmap. Merge these lines into your Nav2 parameters.
# Nav2 holds its controller until the first grid arrives, so start the detector with it.
local_costmap:
  local_costmap:
    ros__parameters:
      # The detector's fixed_frame. Before Nav2 1.3.12, and on Kilted, the static layer loses a grid
      # whose frame is not the costmap's own, as risk_grid's is not.
      global_frame: odom
      # Put keep_out_layer after your own obstacle layers, and before inflation.
      plugins: [obstacle_layer, keep_out_layer, inflation_layer]
      # Only in a rolling window does the layer leave the costmap's size and origin alone.
      rolling_window: true
      # Each cell takes the greater of its cost and ours, so cost is never lowered.
      use_maximum: true
      # Our unknown cells then add nothing. If true, their 255 may overwrite lethal cells.
      track_unknown_space: false
      keep_out_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /keep_out
        map_subscribe_transient_local: false
