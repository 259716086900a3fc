import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

/** Prints a page, which it asks for with $KEY. */
class Get {
    public static void main(String[] url) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url[0])).header("x-key", System.getenv("KEY"));
        System.out.print(HttpClient.newHttpClient().send(request.build(), BodyHandlers.ofString()).body());
    }
}
