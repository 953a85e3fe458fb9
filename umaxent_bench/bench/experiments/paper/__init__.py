"""The experiments of Bogert, Gui and Doshi (2022), and those that extend them."""
