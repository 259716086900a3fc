import java.io.IOException;
import java.net.URI;

/** Prints the page at each host, or "refused". */
class Fetch {
    public static void main(String[] hosts) {
        for (String host : hosts) {
            try (var page = URI.create("http://" + host).toURL().openStream()) {
                System.out.print(new String(page.readAllBytes()));
            } catch (IOException error) {
                System.out.println("refused");
            }
        }
    }
}
