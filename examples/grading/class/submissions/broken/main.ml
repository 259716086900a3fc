let () = print_int (read_line ())
