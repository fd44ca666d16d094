<robot name="suction_30">
  <link name="body">
    <inertial>
      <mass value="0.4" />
      <inertia ixx="0.00036" iyy="0.00036" izz="0.00036" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.03" />
      <geometry>
        <cylinder radius="0.025" length="0.06" />
      </geometry>
    </collision>
    <collision>
      <origin xyz="0 0 0.11875" />
      <geometry>
        <cylinder radius="0.008" length="0.1175" />
      </geometry>
    </collision>
  </link>
  <link name="cup">
    <inertial>
      <mass value="0.01" />
      <inertia ixx="9e-06" iyy="9e-06" izz="9e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 -0.01125" />
      <geometry>
        <cylinder radius="0.015" length="0.0225" />
      </geometry>
    </collision>
  </link>
  <joint name="cup_joint" type="fixed">
    <parent link="body" />
    <child link="cup" />
    <origin xyz="0 0 0.2" />
  </joint>
</robot>
