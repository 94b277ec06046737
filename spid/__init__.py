"""A privacy camera that masks faces with mirrors, before their details are captured."""
