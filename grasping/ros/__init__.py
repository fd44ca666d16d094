"""ROS's messages and bags. Nothing here imports ROS: a message is any object with the right fields."""
